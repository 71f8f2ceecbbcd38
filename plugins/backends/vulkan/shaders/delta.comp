#version 450
// gated_delta, one row after another, and the norm and gate after it. A workgroup keeps 128 columns of one head's
// state in registers: each 32 invocations have a slice of their depths, and each invocation four columns.
#define THREADS 256
#include "workgroup.glsl"
#include "delta.glsl"
#include "delta_keys.glsl"
#include "gain.glsl"

layout(local_size_x_id = 3) in;  // THREADS, or half as many.
layout(constant_id = 4) const uint SLICE_QUADS = 1;
layout(constant_id = 5) const bool HAS_NORM = false;

layout(binding = 2) readonly buffer V { float v[]; };
layout(binding = 4) writeonly buffer Y { float y[]; };
layout(binding = 5) readonly buffer Gates { float gates[]; };  // From gates.comp.

const uint SLICES = gl_WorkGroupSize.x / 32;
const uint SLICE_DEPTH = 4 * SLICE_QUADS;

shared vec4 queries[64];
shared vec4 keys[64];
// Each slice's share of k S and of q S.
shared vec4 recalled[THREADS];
shared vec4 answers[THREADS];

vec4 state[SLICE_DEPTH];

void move_state(uint slot, bool saves) {
  const uint depth = gl_LocalInvocationIndex / 32 * SLICE_DEPTH;
  const uint column = gl_WorkGroupID.z * 128 + gl_LocalInvocationIndex % 32;
  const Slot head = head_in_slot(slot, gl_WorkGroupID.y);
  const uint first = head.start + depth * VALUE_SIZE + column;
  [[unroll]] for (uint i = 0; i < SLICE_DEPTH; ++i) {
    [[unroll]] for (uint j = 0; j < 4; ++j) {
      if (KEY_SIZE != SLICES * SLICE_DEPTH && depth + i >= KEY_SIZE) continue;
      if (VALUE_SIZE % 128 != 0 && column + 32 * j >= VALUE_SIZE) continue;
      if (saves) {
        states[head.bank].values[first + i * VALUE_SIZE + 32 * j] = state[i][j];
      } else {
        state[i][j] = states[head.bank].values[first + i * VALUE_SIZE + 32 * j];
      }
    }
  }
}

// What an invocation needs of a row. It is fetched a row ahead.
struct Inputs {
  vec4 q;
  vec4 k;
  vec4 v;
  float decay;
  float strength;
  float factor;
  uint end_state;
};

Inputs fetch(uint row) {
  const uint thread = gl_LocalInvocationIndex;
  const uint head = gl_WorkGroupID.y;
  const uint gate = row * gates_stride + 2 * head;
  const uint key = row * key_stride + head % key_head_count * KEY_SIZE;
  // Columns past the head repeat its last, and are never stored.
  const uvec4 at = v_offset + row * value_stride + head * VALUE_SIZE +
                   min(gl_WorkGroupID.z * 128 + thread % 32 + uvec4(0, 32, 64, 96), VALUE_SIZE - 1);
  Inputs inputs = Inputs(q_quad(key, 4 * thread), k_quad(key, 4 * thread), vec4(v[at.x], v[at.y], v[at.z], v[at.w]),
                         gates[gate], gates[gate + 1], 1, end_state_of(window, row));
  if (HAS_NORM)
    inputs.factor = gates[row * gates_stride + 2 * head_count + head * VALUE_SIZE + min(thread, VALUE_SIZE - 1)];
  return inputs;
}

void take_row(uint row, Inputs inputs) {
  const uint thread = gl_LocalInvocationIndex;
  const uint first_quad = thread / 32 * SLICE_QUADS;
  if (thread < SLICES * SLICE_QUADS) {
    queries[thread] = inputs.q;
    keys[thread] = inputs.k;
  }
  const vec4 squares = workgroup_sum(vec4(squares_of(inputs.q), squares_of(inputs.k)));
  const float k_gain = gain_of(squares.zw, 1, epsilon);
  precise vec4 sum = vec4(0);
  [[unroll]] for (uint i = 0; i < SLICE_DEPTH; ++i) sum = fma(keys[first_quad + i / 4][i % 4].xxxx, state[i], sum);
  recalled[thread] = sum;
  barrier();

  sum = vec4(0);
  [[unroll]] for (uint slice = 0; slice < SLICES; ++slice) sum += recalled[32 * slice + thread % 32];
  precise vec4 change = (inputs.v - sum * k_gain * inputs.decay) * inputs.strength * k_gain;
  sum = vec4(0);
  [[unroll]] for (uint i = 0; i < SLICE_DEPTH; ++i) {
    precise vec4 updated = fma(keys[first_quad + i / 4][i % 4].xxxx, change, state[i] * inputs.decay);
    state[i] = updated;
    sum = fma(queries[first_quad + i / 4][i % 4].xxxx, updated, sum);
  }
  answers[thread] = sum;
  barrier();

  const uint column = gl_WorkGroupID.z * 128 + thread;
  const bool has_column = thread < 128 && column < VALUE_SIZE;
  precise float result = 0;
  if (has_column) {
    [[unroll]] for (uint slice = 0; slice < SLICES; ++slice) result += answers[32 * slice + thread % 32][thread / 32];
    result *= scale * gain_of(squares.xy, 1, epsilon);
  }
  if (HAS_NORM) {
    const vec2 result_squares = workgroup_sum(vec4(squares_of(vec4(result, 0, 0, 0)), 0, 0)).xy;
    result = result * gain_of(result_squares, VALUE_SIZE, norm_epsilon) * inputs.factor;
  }
  if (has_column) y[row * stride + gl_WorkGroupID.y * VALUE_SIZE + column] = result;
  if (inputs.end_state != NO_STATE) move_state(inputs.end_state, true);
}

// The workgroups are (runs, heads, columns).
void main() {
  const uvec2 run = run_of(window, gl_WorkGroupID.x);
  if (run.x == run.y) return;
  const uint start = start_state_of(window, run.x);
  Inputs next = fetch(run.x);
  [[unroll]] for (uint i = 0; i < SLICE_DEPTH; ++i) state[i] = vec4(0);
  if (start != NO_STATE) move_state(start, false);
  for (uint row = run.x; row < run.y; ++row) {
    const Inputs inputs = next;
    if (row + 1 < run.y) next = fetch(row + 1);
    take_row(row, inputs);
  }
}
