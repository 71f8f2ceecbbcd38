#version 450
// All of gated_delta's WY form that does not depend on the state. A workgroup takes one tile, one head of keys, and
// the heads that read it. Terms outside a piece or after a row are left out, not multiplied by zero, so that a NaN
// stays where it belongs.
#include "delta.glsl"
#include "delta_keys.glsl"
#include "gain.glsl"

layout(local_size_x = 128) in;

layout(binding = 2) writeonly buffer Keys { vec4 all_keys[]; };     // [tile][head of keys]
layout(binding = 4) writeonly buffer Factors { uint factors[]; };   // [tile][head]
layout(binding = 5) readonly buffer Gates { float gates[]; };       // From gates.comp.

const uint PITCH = QUADS + 1;

shared vec4 keys[2 * TILE * PITCH];
shared vec2 squares[128];
shared vec2 products[TILE][TILE];  // K K' and Q K'.
shared uint end_states[TILE];

// Four invocations take a row.
void normalize_keys(uint first_row) {
  const uint thread = gl_LocalInvocationIndex;
  const bool is_key = thread < 4 * TILE;
  const uint row = min(first_row + thread / 4 % TILE, window.row_count - 1);
  const uint start = row * key_stride + gl_WorkGroupID.x * KEY_SIZE;
  vec4 values[QUADS / 4];
  vec2 sum = vec2(0);
  if (is_key) {
    [[unroll]] for (uint i = 0; i < QUADS / 4; ++i) values[i] = k_quad(start, 16 * i + thread % 4 * 4);
  } else {
    [[unroll]] for (uint i = 0; i < QUADS / 4; ++i) values[i] = q_quad(start, 16 * i + thread % 4 * 4);
  }
  [[unroll]] for (uint i = 0; i < QUADS / 4; ++i) sum += squares_of(values[i]);
  squares[thread] = sum;
  barrier();
  const uint four = thread / 4 * 4;
  sum = (squares[four] + squares[four + 1]) + (squares[four + 2] + squares[four + 3]);
  const float gain = gain_of(sum, 1, epsilon) * (is_key ? 1 : scale);
  const uint tile = (gl_WorkGroupID.y * key_head_count + gl_WorkGroupID.x) * 2 * TILE * QUADS;
  [[unroll]] for (uint i = 0; i < QUADS / 4; ++i) {
    keys[thread / 4 * PITCH + 4 * i + thread % 4] = values[i] * gain;
    all_keys[tile + thread / 4 * QUADS + 4 * i + thread % 4] = values[i] * gain;
  }
}

// An invocation multiplies a row of K and of Q by two keys.
void multiply_keys() {
  const uint thread = gl_LocalInvocationIndex;
  const uint row = thread / 16 * 2 + thread / 2 % 2;
  const uint column = thread / 4 % 4 * 2 + thread % 2;
  vec4 sums[4] = {vec4(0), vec4(0), vec4(0), vec4(0)};
  [[unroll]] for (uint i = 0; i < QUADS; ++i) {
    [[unroll]] for (uint n = 0; n < 4; ++n)
      sums[n] = fma(keys[(row + n % 2 * TILE) * PITCH + i], keys[(column + n / 2 * 8) * PITCH + i], sums[n]);
  }
  products[row][column] = vec2(dot(sums[0], vec4(1)), dot(sums[1], vec4(1)));
  products[row][column + 8] = vec2(dot(sums[2], vec4(1)), dot(sums[3], vec4(1)));
}

// Without the decays, the solver is (1 + strengths * the part of K K' below the diagonal)^-1 * strengths, and the
// mixer is the lower part of Q K' times that. Decays are multiplied up, since a difference of summed logarithms
// loses its digits after a strong one.
void solve_column(uint first_row, uint head, uint column) {
  const uint at = (gl_WorkGroupID.y * head_count + head) * FACTOR_QUADS * 4;
  vec2 own_gates[TILE];
  [[unroll]] for (uint row = 0; row < TILE; ++row) {
    const uint gate = min(first_row + row, window.row_count - 1) * gates_stride + 2 * head;
    own_gates[row] = vec2(gates[gate], gates[gate + 1]);
  }
  float solved[TILE];
  float decay = 1;
  float tail = 1;
  uint end = column + 1;
  [[unroll]] for (uint row = 0; row < TILE; ++row) {
    const bool starts_piece = row == 0 || end_states[max(row, 1) - 1] != NO_STATE;
    if (row <= column) decay = starts_piece ? own_gates[row].x : decay * own_gates[row].x;
    if (row == end && !starts_piece) {
      ++end;
      tail *= own_gates[row].x;
    }
    vec2 sums = vec2(0);
    [[unroll]] for (uint earlier = 0; earlier < row; ++earlier)
      sums = earlier >= column ? fma(products[row][earlier], solved[earlier].xx, sums) : sums;
    solved[row] = own_gates[row].y * (row == column ? 1 : -sums.x);
    factors[at + row * TILE + column] = floatBitsToUint(tail * solved[row]);
    factors[at + (TILE + row) * TILE + column] = floatBitsToUint(tail * fma(products[row][row].y, solved[row], sums.y));
  }
  const uvec4 of_row = uvec4(floatBitsToUint(vec2(decay, tail)), end, end_states[end - 1]);
  [[unroll]] for (uint i = 0; i < 4; ++i) factors[at + 2 * TILE * TILE + 4 * column + i] = of_row[i];
}

// The workgroups are (heads of keys, tiles).
void main() {
  const uint thread = gl_LocalInvocationIndex;
  const uint first_row = gl_WorkGroupID.y * TILE;
  if (thread < TILE) end_states[thread] = end_state_of(window, min(first_row + thread, window.row_count - 1));
  normalize_keys(first_row);
  barrier();
  multiply_keys();
  barrier();
  for (uint head = gl_WorkGroupID.x + thread / TILE * key_head_count; head < head_count; head += 8 * key_head_count)
    solve_column(first_row, head, thread % TILE);
}
