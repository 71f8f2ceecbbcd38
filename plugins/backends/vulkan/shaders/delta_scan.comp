#version 450
// The part of gated_delta's WY form that passes the state from piece to piece. A workgroup takes 16 columns of one
// head, for keys of at most 128. An invocation has four of those columns, and four depths of the state or one of
// the 32 rows of K and Q. Its neighbours share its columns or its row, so shared memory serves them together.
#include "delta.glsl"

layout(local_size_x = 128) in;

layout(binding = 0) readonly buffer Keys { vec4 all_keys[]; };  // Both from delta_prepare.comp.
layout(binding = 1) readonly buffer Factors { uvec4 factors[]; };
layout(binding = 2) readonly buffer V { float v[]; };
layout(binding = 4) writeonly buffer Y { float y[]; };

const uint PITCH = QUADS + 1;
const uint THREAD_QUADS = 2 * TILE * QUADS / 128;

shared vec4 keys[2 * TILE * PITCH];
// Four rows of 32 groups of four. First the state, by the depth within a quad, and then each quarter's share of K S
// and Q S.
shared vec4 exchange[4 * 128];
shared vec4 missing[TILE * 4];  // R
shared vec4 changes[TILE * 4];
shared uvec4 of_rows[TILE];

uint quad;   // Of columns.
uint group;  // Of depths, or a row.
vec4 state[4];

uint column_of(uint j) { return gl_WorkGroupID.x * 16 + 4 * quad + j; }
bool has_column(uint j) { return VALUE_SIZE % 16 == 0 || column_of(j) < VALUE_SIZE; }

void move_state(uint slot, bool saves) {
  const Slot head = head_in_slot(slot, gl_WorkGroupID.y);
  [[unroll]] for (uint i = 0; i < 4; ++i) {
    [[unroll]] for (uint j = 0; j < 4; ++j) {
      if (4 * group + i >= KEY_SIZE || !has_column(j)) continue;
      const uint at = head.start + (4 * group + i) * VALUE_SIZE + column_of(j);
      if (saves) {
        states[head.bank].values[at] = state[i][j];
      } else {
        state[i][j] = states[head.bank].values[at];
      }
    }
  }
}

// What an invocation reads of a tile. It is fetched a tile ahead.
vec4 next_keys[THREAD_QUADS];
struct Inputs {
  uvec4 matrix[4];  // Its row of the solver or of the mixer.
  uvec4 of_row;
  vec4 v;
};

Inputs fetch(uint tile) {
  const uint head = gl_WorkGroupID.y;
  const uint first_key = (tile * key_head_count + head % key_head_count) * 2 * TILE * QUADS;
  [[unroll]] for (uint i = 0; i < THREAD_QUADS; ++i) next_keys[i] = all_keys[first_key + 128 * i + gl_LocalInvocationIndex];
  Inputs inputs;
  const uint at = (tile * head_count + head) * FACTOR_QUADS;
  [[unroll]] for (uint i = 0; i < 4; ++i) inputs.matrix[i] = factors[at + 4 * group + i];
  inputs.of_row = factors[at + 8 * TILE + group % TILE];
  const uint row = min(tile * TILE + group % TILE, window.row_count - 1);
  [[unroll]] for (uint j = 0; j < 4; ++j)
    inputs.v[j] = v[v_offset + row * value_stride + head * VALUE_SIZE + min(column_of(j), VALUE_SIZE - 1)];
  return inputs;
}

// The invocation's row of K S or of Q S. For that it first takes a quarter of the depths of four rows.
vec4 multiply_state() {
  [[unroll]] for (uint i = 0; i < 4; ++i) exchange[128 * i + 4 * group + quad] = state[i];
  barrier();
  const uint quarter = group / 8;
  vec4 sums[4] = {vec4(0), vec4(0), vec4(0), vec4(0)};
  [[unroll]] for (uint step = 0; step < QUADS / 4; ++step) {
    const uint depths = quarter * (QUADS / 4) + step;
    vec4 held[4];
    [[unroll]] for (uint i = 0; i < 4; ++i) held[i] = exchange[128 * i + 4 * depths + quad];
    [[unroll]] for (uint n = 0; n < 4; ++n) {
      const vec4 key = keys[(8 * n + group % 8) * PITCH + depths];
      [[unroll]] for (uint i = 0; i < 4; ++i) sums[n] = fma(key[i].xxxx, held[i], sums[n]);
    }
  }
  barrier();
  [[unroll]] for (uint n = 0; n < 4; ++n) exchange[128 * quarter + 4 * (8 * n + group % 8) + quad] = sums[n];
  barrier();
  const uint at = 4 * group + quad;
  return (exchange[at] + exchange[128 + at]) + (exchange[256 + at] + exchange[384 + at]);
}

void add_to_state(uint row) {
  const vec4 key = keys[row * PITCH + min(group, QUADS - 1)];
  const vec4 change = changes[4 * row + quad];
  [[unroll]] for (uint i = 0; i < 4; ++i) state[i] = fma(key[i].xxxx, change, state[i]);
}

// Returns the last row's entry of `of_rows`.
uvec4 take_piece(Inputs inputs, uint tile, uint first) {
  const uint row = group % TILE;
  const vec4 decayed = multiply_state() * uintBitsToFloat(inputs.of_row.x);
  const uint end = of_rows[first].z;
  const uvec4 last = of_rows[end - 1];
  if (group < TILE) missing[4 * row + quad] = inputs.v - decayed;
  barrier();

  vec4 sum = vec4(0);
  [[unroll]] for (uint earlier = 0; earlier < TILE; ++earlier) {
    const vec4 more = fma(uintBitsToFloat(inputs.matrix[earlier / 4][earlier % 4]).xxxx, missing[4 * earlier + quad], sum);
    sum = earlier >= first && earlier <= row ? more : sum;
  }
  if (group < TILE) {
    changes[4 * row + quad] = sum * uintBitsToFloat(inputs.of_row.y);
  } else if (row >= first && row < end) {
    [[unroll]] for (uint j = 0; j < 4; ++j) {
      if (has_column(j)) y[(tile * TILE + row) * stride + gl_WorkGroupID.y * VALUE_SIZE + column_of(j)] = decayed[j] + sum[j];
    }
  }
  barrier();

  [[unroll]] for (uint i = 0; i < 4; ++i) state[i] *= uintBitsToFloat(last.x);
  if (end - first == TILE) {
    [[unroll]] for (uint i = 0; i < TILE; ++i) add_to_state(i);
  } else {
    for (uint i = first; i < end; ++i) add_to_state(i);
  }
  return last;
}

// The workgroups are (columns, heads, runs).
void main() {
  const uint thread = gl_LocalInvocationIndex;
  quad = thread / 4 % 2 * 2 + thread % 2;
  group = thread / 8 * 2 + thread / 2 % 2;
  const uvec2 run = run_of(window, gl_WorkGroupID.z);
  if (run.x == run.y) return;
  Inputs next = fetch(run.x / TILE);
  [[unroll]] for (uint i = 0; i < 4; ++i) state[i] = vec4(0);
  const uint start = start_state_of(window, run.x);
  if (start != NO_STATE) move_state(start, false);
  for (uint row = run.x; row < run.y;) {
    const uint tile = row / TILE;
    const uint end = min((tile + 1) * TILE, run.y);
    const Inputs inputs = next;
    barrier();
    [[unroll]] for (uint i = 0; i < THREAD_QUADS; ++i) {
      const uint index = 128 * i + thread;
      keys[index + index / QUADS] = next_keys[i];
    }
    if (group < TILE && quad == 0) of_rows[group] = inputs.of_row;
    if (end < run.y) next = fetch(tile + 1);
    while (row < end) {
      const uvec4 last = take_piece(inputs, tile, row % TILE);
      if (last.w != NO_STATE) move_state(last.w, true);
      row = tile * TILE + last.z;
    }
  }
}
