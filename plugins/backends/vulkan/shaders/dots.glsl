// Products with a few rows of x: y = activation(main x + bias) * (factor x + bias) + addend, where x may first
// pass an RMS norm. The norm's gain is the same for a whole row, so it is applied after the sum.
//
// A workgroup takes ROWS rows of x and PANELS panels. Each row of a panel has LANES invocations, which take turns
// along the depth, so neighbours read neighbouring weights. x goes through shared memory a chunk at a time. A small
// product lasts only a few trips to memory, so everything is loaded as early as its address is known.
#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#include "activation.glsl"
#include "gain.glsl"
#include "rank.glsl"
#include "weights.glsl"

layout(constant_id = 5) const uint ROWS = 1;
layout(constant_id = 6) const uint LANES = 4;
layout(constant_id = 7) const uint IN_FLIGHT = 1;      // Slices that an invocation loads at once.
layout(constant_id = 8) const uint CHUNK_SLICES = 64;  // A multiple of LANES * IN_FLIGHT.
layout(constant_id = 9) const uint ROLE = 0;
layout(constant_id = 10) const uint EXPERTS = 1;       // How many there are, if the role CHOOSES.
layout(constant_id = 11) const uint ENTRY_SLICES = 1;  // Between the entries of x, if the role BLENDS.
layout(constant_id = 12) const uint THREADS = 32;
layout(local_size_x_id = 13) in;

// As in DotRole.
const uint PLAIN = 0;
const uint NORMS = 1;
const uint CHOOSES = 2;
const uint BLENDS = 3;

const uint PANELS = THREADS / PANEL_ROWS / LANES;
const uint ROUNDS = (CHUNK_SLICES * 4 + THREADS - 1) / THREADS;  // In each, an invocation stages 8 values of a row.
const uint SUMS_PITCH = LANES + 4;

layout(binding = 1) readonly buffer X { vec4 x[]; };
layout(binding = 2) buffer Y { float y[]; };
layout(binding = 3) readonly buffer Addend { float addend[]; };
layout(binding = 4) readonly buffer Bias { float bias[]; };  // [main, factor][y_stride]
layout(binding = 5) readonly buffer NormScale { vec4 norm_scale[]; };

layout(push_constant) uniform Arguments {
  uint row_count;
  uint depth;
  uint width;
  uint x_stride;
  uint y_stride;
  uint slice_count;
  uint panel_bytes;
  uint panel_count;
  uint first_output;
  uint activation;
  bool is_gated;
  uint bias_count;
  bool has_addend;
  float epsilon;
  float parameter;
  // The weights hold `panel_count` panels of each of `expert_count` experts.
  uint first_expert;
  uint expert_count;
  uint top_k;
  uint scores_stride;
  bool normalizes;
  bool takes_share;  // The result is multiplied by its entry's share.
  bool resumes;      // The result is multiplied by what y holds, or added to it if the role BLENDS.
};

#include "choice.glsl"

// The including shader has these. Four neighbouring invocations stage a slice together.
void prepare();
void stage(uint slice, uint quarter, vec4 first, vec4 second);
void accumulate(Slice raw, uint panel_row, uint slice, uint rows, precise inout float sums[ROWS]);

shared float lane_sums[ROWS * PANELS * PANEL_ROWS * SUMS_PITCH];
shared vec2 subgroup_squares[ROLE == NORMS ? ROWS * THREADS / 4 : 1];

uint rows;
uint all_slices;  // Of a row of x.
vec4 x_ahead[ROUNDS * ROWS * 2];
vec4 norm_ahead[ROUNDS * 2];
Slice weights_ahead[IN_FLIGHT];
bool is_ahead[IN_FLIGHT];

// Past the edges, the last row and the last values stand in.
void load_x(uint first_row, uint start) {
  [[unroll]] for (uint n = 0; n < ROUNDS; ++n) {
    const uint at = min(start * 4 + n * THREADS + gl_LocalInvocationIndex, all_slices * 4 - 1) * 2;
    [[unroll]] for (uint i = 0; i < 2; ++i) {
      [[unroll]] for (uint r = 0; r < ROWS; ++r) {
        x_ahead[(n * ROWS + r) * 2 + i] = x[(first_row + min(r, rows - 1)) * (x_stride / 4) + at + i];
      }
      if (ROLE == NORMS) norm_ahead[n * 2 + i] = norm_scale[at + i];
    }
  }
}

void stage_x(uint start, precise inout vec2 squares[ROWS]) {
  [[unroll]] for (uint r = 0; r < ROWS; ++r) {
    if (r != 0 && r >= rows) break;
    [[unroll]] for (uint n = 0; n < ROUNDS; ++n) {
      const uint quarter = n * THREADS + gl_LocalInvocationIndex;
      if (quarter / 4 < min(CHUNK_SLICES, all_slices - start)) {
        precise vec4 first = x_ahead[(n * ROWS + r) * 2];
        precise vec4 second = x_ahead[(n * ROWS + r) * 2 + 1];
        if (ROLE == NORMS) {
          squares[r] += squares_of(first) + squares_of(second);
          first *= norm_ahead[n * 2];
          second *= norm_ahead[n * 2 + 1];
        }
        stage(r * CHUNK_SLICES + quarter / 4, quarter % 4, first, second);
      }
    }
    if (ROLE == NORMS) {
      const vec2 total = subgroupAdd(squares[r]);
      if (subgroupElect()) subgroup_squares[gl_SubgroupID * ROWS + r] = total;
    }
  }
}

void load_weights(uint panel, uint first_slice) {
  [[unroll]] for (uint i = 0; i < IN_FLIGHT; ++i) {
    uint slice = first_slice + i * LANES;
    uint own_panel = panel;
    is_ahead[i] = slice < all_slices;
    slice = min(slice, all_slices - 1);
    if (ROLE == BLENDS) {
      const uint expert = chosen[gl_WorkGroupID.x * top_k + slice / ENTRY_SLICES] - first_expert;
      slice %= ENTRY_SLICES;
      is_ahead[i] = is_ahead[i] && expert < expert_count && slice < slice_count;
      own_panel += min(expert, expert_count - 1) * panel_count;
      slice = min(slice, slice_count - 1);
    }
    weights_ahead[i] =
        load_slice(own_panel * (panel_bytes / 16), slice_count, slice, gl_LocalInvocationIndex % PANEL_ROWS);
  }
}

float sum_of_lanes(uint index) {
  precise vec4 sum = vec4(0);
  [[unroll]] for (uint i = 0; i < LANES; ++i) sum[i % 4] += lane_sums[index * SUMS_PITCH + i];
  precise float total = (sum.x + sum.y) + (sum.z + sum.w);
  return total;
}

void main() {
  const uint thread = gl_LocalInvocationIndex;
  const uint panel_row = thread % PANEL_ROWS;
  const uint lane = thread / PANEL_ROWS % LANES;
  const uint first_row = gl_WorkGroupID.x * ROWS;
  const uint first_x_row = ROLE == CHOOSES ? first_row / top_k : first_row;
  rows = ROWS == 1 ? 1 : min(ROWS, row_count - first_row);
  all_slices = ROLE == BLENDS ? top_k * ENTRY_SLICES : slice_count;
  load_x(first_x_row, 0);

  // Past the edge, the last panel stands in.
  uint panel = min(gl_WorkGroupID.y * PANELS + thread / PANEL_ROWS / LANES, panel_count - 1);
  if (ROLE == CHOOSES) {
    const uint expert = choose(first_row) - first_expert;
    if (expert >= expert_count) return;
    panel += expert * panel_count;
  }
  load_weights(panel, lane);

  // The first invocations each finish one value.
  const uint y_row = thread / (PANELS * PANEL_ROWS);
  const uint y_panel = gl_WorkGroupID.y * PANELS + thread / PANEL_ROWS % PANELS;
  const uint panel_outputs = is_gated ? PANEL_ROWS / 2 : PANEL_ROWS;
  const uint column = first_output + y_panel * panel_outputs + panel_row;
  const bool finishes = y_row < rows && y_panel < panel_count && panel_row < panel_outputs && column < width;
  const uint y_at = (first_row + y_row) * y_stride + column;
  vec2 biases = vec2(0);
  float added = 0;
  if (finishes) {
    if (ROLE < CHOOSES && bias_count >= 1) biases.x = bias[column];
    if (ROLE < CHOOSES && bias_count == 2) biases.y = bias[y_stride + column];
    if (has_addend) added = addend[y_at];
  }

  prepare();
  float sums[ROWS];
  vec2 squares[ROWS];
  [[unroll]] for (uint r = 0; r < ROWS; ++r) {
    sums[r] = 0;
    squares[r] = vec2(0);
  }
  [[dont_unroll]] for (uint start = 0;;) {
    stage_x(start, squares);
    barrier();
    const uint end = min(start + CHUNK_SLICES, all_slices);
    [[dont_unroll]] for (uint first = start; first < end;) {
      [[unroll]] for (uint i = 0; i < IN_FLIGHT; ++i) {
        if (is_ahead[i]) accumulate(weights_ahead[i], panel_row, first - start + lane + i * LANES, rows, sums);
      }
      first += IN_FLIGHT * LANES;
      if (first < all_slices) load_weights(panel, first + lane);
    }
    if (end == all_slices) break;
    start = end;
    load_x(first_x_row, start);
    barrier();
  }

  const uint own = thread / PANEL_ROWS / LANES * PANEL_ROWS + panel_row;
  [[unroll]] for (uint r = 0; r < ROWS; ++r) lane_sums[(r * PANELS * PANEL_ROWS + own) * SUMS_PITCH + lane] = sums[r];
  barrier();
  if (!finishes) return;

  precise vec2 totals = vec2(sum_of_lanes(thread), 0);
  if (is_gated) totals.y = sum_of_lanes(thread + PANEL_ROWS / 2);
  if (ROLE == NORMS) {
    precise vec2 all_squares = vec2(0);
    for (uint i = 0; i < gl_NumSubgroups; ++i) all_squares += subgroup_squares[i * ROWS + y_row];
    totals *= gain_of(all_squares, depth, epsilon);
  }
  totals += biases;
  precise float result = activate(activation, parameter, totals.x);
  if (is_gated) result *= totals.y;
  if (ROLE == CHOOSES && takes_share) result *= share_of(first_row);
  if (ROLE == CHOOSES && resumes) result *= y[y_at];
  if (ROLE == BLENDS && resumes) added = y[y_at];
  y[y_at] = result + added;
}
