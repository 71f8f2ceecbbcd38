#version 450
// convolution. An invocation takes one element of a few rows, and all go in parallel. A state that replaces the
// one that its run starts from has to wait for all who read that, so a second dispatch may have to save it.
#include "state.glsl"
#include "activation.glsl"

layout(constant_id = 1) const uint DEPTH = 1;  // One less than the taps.

layout(local_size_x = 128) in;

layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Y { float y[]; };
layout(binding = 2) readonly buffer Weights { float weights[]; };  // [width][DEPTH + 1]

layout(push_constant) uniform Arguments {
  Window window;
  uint width;
  uint stride;
  uint activation;
  uint group_rows;
  uint computes;  // The results, and the states that are not in place.
  uint saves_in_place;
};

const uint BURST = 8;  // The rows whose inputs are read together.

uint element;
float taps[DEPTH + 1];
float kept[DEPTH];  // The inputs before a row, the oldest first.

void load_kept(uint row) {
  const uint offset = run_offset_of(window, row);
  const uint start = start_state_of(window, row);
  const Slot slot = slot_of(window, start != NO_STATE ? start : 0, DEPTH * width);
  // The branches are outside the loops, so that their loads go side by side.
  [[unroll]] for (uint t = 0; t < DEPTH; ++t) kept[t] = 0;
  if (offset < DEPTH && start != NO_STATE) {
    [[unroll]] for (uint t = 0; t < DEPTH; ++t)
      kept[t] = states[slot.bank].values[slot.start + min(t + offset, DEPTH - 1) * width + element];
  }
  if (offset == 0) return;
  [[unroll]] for (uint t = 0; t < DEPTH; ++t) {
    const float earlier = x[(row - min(DEPTH - t, offset)) * stride + element];
    kept[t] = DEPTH - t <= offset ? earlier : kept[t];
  }
}

float push(float newest) {
  precise float sum = taps[DEPTH] * newest;
  [[unroll]] for (uint t = 0; t < DEPTH; ++t) {
    sum = fma(taps[t], kept[t], sum);
    kept[t] = t + 1 < DEPTH ? kept[min(t + 1, DEPTH - 1)] : newest;
  }
  return activate(activation, 0, sum);
}

void save_kept(uint end) {
  const Slot slot = slot_of(window, end, DEPTH * width);
  [[unroll]] for (uint t = 0; t < DEPTH; ++t) states[slot.bank].values[slot.start + t * width + element] = kept[t];
}

void take_row(uint row) {
  const uint end = end_state_of(window, row);
  const bool saves = end != NO_STATE && (end == start_state_of(window, row) ? saves_in_place : computes) != 0;
  if (computes == 0 && !saves) return;
  const float newest = x[row * stride + element];
  load_kept(row);
  const float result = push(newest);
  if (computes != 0) y[row * stride + element] = result;
  if (saves) save_kept(end);
}

// Whether the rows from `first` on are a whole burst of one run, and save nothing.
bool is_plain(uint first) {
  if (first + BURST > window.row_count) return false;
  uint ends = NO_STATE;
  [[unroll]] for (uint i = 0; i < BURST; ++i) ends &= end_state_of(window, first + i);
  return ends == NO_STATE;
}

void main() {
  element = gl_GlobalInvocationID.x;
  if (element >= width) return;
  [[unroll]] for (uint t = 0; t <= DEPTH; ++t) taps[t] = weights[element * (DEPTH + 1) + t];
  const uint first = gl_WorkGroupID.y * group_rows;
  const uint end = min(first + group_rows, window.row_count);
  for (uint row = first; row < end;) {
    if (row + BURST > end || !is_plain(row)) {
      take_row(row++);
      continue;
    }
    if (computes != 0) {
      float inputs[BURST];
      [[unroll]] for (uint i = 0; i < BURST; ++i) inputs[i] = x[(row + i) * stride + element];
      load_kept(row);
      [[unroll]] for (uint i = 0; i < BURST; ++i) y[(row + i) * stride + element] = push(inputs[i]);
    }
    row += BURST;
  }
}
