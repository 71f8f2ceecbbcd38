// Products with a few rows of x: y = activation(main x + bias) * (factor x + bias) + addend, where x may first
// pass an RMS norm. The norm's gain is the same for a whole row, so it is applied after the sum.
//
// A workgroup takes ROWS rows of x and PANELS panels. Each row of a panel has LANES invocations, which take turns
// along the depth, each with a *run* of adjacent slices. x goes through shared memory a chunk at a time. A small
// product lasts only a few trips to memory, so everything is loaded as early as its address is known, and
// what can be is a constant: even reading a push constant is such a trip.
#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#include "activation.glsl"
#include "gain.glsl"
#include "rank.glsl"
#include "weights.glsl"

// As in DotShape.
layout(constant_id = 5) const uint THREADS = 32;
layout(local_size_x_id = 6) in;
layout(constant_id = 7) const uint LANES = 4;
layout(constant_id = 8) const uint RUN = 1;            // Slices. It divides 8 and SLICES.
layout(constant_id = 9) const uint CHUNK_SLICES = 64;  // A multiple of LANES * RUN.
// As in DotJob.
layout(constant_id = 10) const uint ROWS = 1;
layout(constant_id = 11) const uint ROLE = 0;
layout(constant_id = 12) const uint ACTIVATION = 0;
layout(constant_id = 13) const float PARAMETER = 0;
layout(constant_id = 14) const uint BIAS_COUNT = 0;
layout(constant_id = 15) const bool HAS_ADDEND = false;
layout(constant_id = 16) const float EPSILON = 0;
layout(constant_id = 17) const uint EXPERTS = 1;
layout(constant_id = 18) const uint TOP_K = 1;
layout(constant_id = 19) const bool NORMALIZES = false;
layout(constant_id = 20) const bool TAKES_SHARE = false;
layout(constant_id = 21) const bool SCALES_Y = false;
// Of the matrix, or of one expert.
layout(constant_id = 22) const uint DEPTH = 32;
layout(constant_id = 23) const uint WIDTH = 8;
layout(constant_id = 24) const uint PANEL_BYTES = 16;
layout(constant_id = 25) const bool IS_GATED = false;
layout(constant_id = 26) const bool IS_CUT = false;  // Into pieces.

// As in DotRole.
const uint PLAIN = 0;
const uint NORMS = 1;
const uint CHOOSES = 2;
const uint BLENDS = 3;

const uint SLICES = (DEPTH + 31) / 32;
const uint X_STRIDE = (DEPTH + 63) / 64 * 64;  // As stride_of gives it. If the role BLENDS, between entries.
const uint Y_STRIDE = (WIDTH + 63) / 64 * 64;
const uint X_ROWS = ROLE == BLENDS ? TOP_K : 1;  // That make one row of the product.
const uint X_SLICES = (X_ROWS - 1) * (X_STRIDE / 32) + SLICES;
const uint PANEL_OUTPUTS = IS_GATED ? PANEL_ROWS / 2 : PANEL_ROWS;
const uint ALL_PANELS = (WIDTH + PANEL_OUTPUTS - 1) / PANEL_OUTPUTS;
const uint PANELS = THREADS / PANEL_ROWS / LANES;
const uint ROUNDS = (CHUNK_SLICES * 4 + THREADS - 1) / THREADS;  // In each, an invocation stages 8 values of a row.
const uint SUMS_PITCH = LANES + 4;

layout(binding = 1) readonly buffer X { vec4 x[]; };
layout(binding = 2) buffer Y { float y[]; };
layout(binding = 3) readonly buffer Addend { float addend[]; };
layout(binding = 4) readonly buffer Bias { float bias[]; };  // [main, factor][Y_STRIDE]
layout(binding = 5) readonly buffer NormScale { vec4 norm_scale[]; };

layout(push_constant) uniform Arguments {
  uint row_count;
  uint piece_start;  // In panels.
  uint piece_panels;
};

#include "choice.glsl"

// The including shader has these. All invocations stage together, four neighbours a slice, since drivers make slow
// code of subgroup operations under a condition. A slice that does not exist has no place.
void prepare();
void stage(bool exists, uint place, uint quarter, vec4 first, vec4 second);
void accumulate(Slice raw, uint panel_row, uint place, uint rows, precise inout float sums[ROWS]);

shared float lane_sums[ROWS * PANELS * PANEL_ROWS * SUMS_PITCH];
shared vec2 subgroup_squares[ROLE == NORMS ? ROWS * THREADS / 4 : 1];

uint rows;
vec4 x_ahead[ROUNDS * ROWS * 2];
vec4 norm_ahead[ROUNDS * 2];
Slice run[RUN];
bool has_run;

// Where a slice of the chunk is staged. Neighbouring lanes read neighbouring places, which are in different banks.
uint place_of(uint run_index, uint index_in_run) { return index_in_run * (CHUNK_SLICES / RUN) + run_index; }

// Past the edges, the last row and the last values stand in.
void load_x(uint first_row, uint start) {
  [[unroll]] for (uint n = 0; n < ROUNDS; ++n) {
    const uint at = min(start * 4 + n * THREADS + gl_LocalInvocationIndex, X_SLICES * 4 - 1) * 2;
    [[unroll]] for (uint i = 0; i < 2; ++i) {
      [[unroll]] for (uint r = 0; r < ROWS; ++r) {
        x_ahead[(n * ROWS + r) * 2 + i] = x[(first_row + min(r, rows - 1)) * (X_ROWS * X_STRIDE / 4) + at + i];
      }
      if (ROLE == NORMS) norm_ahead[n * 2 + i] = norm_scale[at + i];
    }
  }
}

void stage_x(uint start, precise inout vec2 squares[ROWS]) {
  [[unroll]] for (uint r = 0; r < ROWS; ++r) {
    if (r == 2 && rows <= 2) break;
    [[unroll]] for (uint n = 0; n < ROUNDS; ++n) {
      if (n != 0 && start + n * THREADS / 4 >= X_SLICES) break;
      const uint slice = (n * THREADS + gl_LocalInvocationIndex) / 4;
      const bool exists = slice < min(CHUNK_SLICES, X_SLICES - start);
      precise vec4 first = x_ahead[(n * ROWS + r) * 2];
      precise vec4 second = x_ahead[(n * ROWS + r) * 2 + 1];
      if (ROLE == NORMS) {
        precise vec2 own = squares_of(first) + squares_of(second);
        squares[r] += exists ? own : vec2(0);
        first *= norm_ahead[n * 2];
        second *= norm_ahead[n * 2 + 1];
      }
      stage(exists, r * CHUNK_SLICES + place_of(slice / RUN, slice % RUN), gl_LocalInvocationIndex % 4, first, second);
    }
    if (ROLE == NORMS) {
      const vec2 total = subgroupAdd(squares[r]);
      if (subgroupElect()) subgroup_squares[gl_SubgroupID * ROWS + r] = total;
    }
  }
}

// `panel` counts from the start of the matrix. Past the edges, the last panel and the last run stand in. A run lies
// within one block of 256 values, whose scales are loaded and decoded once.
void load_run(uint panel, uint slice) {
  has_run = slice < X_SLICES;
  slice = min(slice, X_SLICES - RUN);
  if (ROLE == BLENDS) {
    panel += chosen[gl_WorkGroupID.x * TOP_K + slice / (X_STRIDE / 32)] * ALL_PANELS;
    slice %= X_STRIDE / 32;
    has_run = has_run && slice < SLICES;
    slice = min(slice, SLICES - RUN);
  }
  if (IS_CUT) {
    has_run = has_run && panel - piece_start < piece_panels;
    panel = min(panel - piece_start, piece_panels - 1);
  }
  [[unroll]] for (uint i = 0; i < RUN; ++i) {
    run[i] = load_slice(panel * (PANEL_BYTES / 16), SLICES, slice + i, gl_LocalInvocationIndex % PANEL_ROWS);
    run[i].block = run[0].block;
  }
}

// It does not branch, for then the loads might be moved down to here.
void accumulate_run(uint run_index, precise inout float sums[ROWS]) {
  float more[ROWS];
  [[unroll]] for (uint r = 0; r < ROWS; ++r) more[r] = sums[r];
  [[unroll]] for (uint i = 0; i < RUN; ++i) {
    accumulate(run[i], gl_LocalInvocationIndex % PANEL_ROWS, place_of(run_index, i), rows, more);
  }
  [[unroll]] for (uint r = 0; r < ROWS; ++r) sums[r] = mix(sums[r], more[r], has_run);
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
  rows = ROWS == 1 ? 1 : min(ROWS, row_count - first_row);

  // Experts are never cut.
  uint first_panel = gl_WorkGroupID.y * PANELS;
  uint end_panel = ALL_PANELS;
  if (IS_CUT && ROLE < CHOOSES) {
    first_panel += piece_start;
    end_panel = piece_start + piece_panels;
  }
  uint panel = min(first_panel + thread / PANEL_ROWS / LANES, ALL_PANELS - 1);
  if (ROLE == CHOOSES) {
    panel += choose(first_row) * ALL_PANELS;
    if (IS_CUT && panel - piece_start >= piece_panels) return;
  }

  // The first invocations each finish one value.
  const uint y_row = thread / (PANELS * PANEL_ROWS);
  const uint y_panel = first_panel + thread / PANEL_ROWS % PANELS;
  const uint column = y_panel * PANEL_OUTPUTS + panel_row;
  const bool finishes = y_row < rows && y_panel < end_panel && panel_row < PANEL_OUTPUTS && column < WIDTH;
  const uint y_at = (first_row + y_row) * Y_STRIDE + column;
  vec2 biases = vec2(0);
  float added = 0;

  prepare();
  float sums[ROWS];
  vec2 squares[ROWS];
  [[unroll]] for (uint r = 0; r < ROWS; ++r) {
    sums[r] = 0;
    squares[r] = vec2(0);
  }
  for (uint start = 0; start < X_SLICES; start += CHUNK_SLICES) {
    load_x(ROLE == CHOOSES ? first_row / TOP_K : first_row, start);
    load_run(panel, start + lane * RUN);
    if (start == 0 && finishes) {
      if (BIAS_COUNT >= 1) biases.x = bias[column];
      if (BIAS_COUNT == 2) biases.y = bias[Y_STRIDE + column];
      if (HAS_ADDEND) added = addend[y_at];
    }
    if (start != 0) barrier();
    stage_x(start, squares);
    barrier();
    accumulate_run(lane, sums);
    const uint run_count = min(CHUNK_SLICES, X_SLICES - start) / RUN;
    [[dont_unroll]] for (uint index = LANES + lane; index < run_count; index += LANES) {
      load_run(panel, start + index * RUN);
      accumulate_run(index, sums);
    }
  }

  const uint own = thread / PANEL_ROWS / LANES * PANEL_ROWS + panel_row;
  [[unroll]] for (uint r = 0; r < ROWS; ++r) lane_sums[(r * PANELS * PANEL_ROWS + own) * SUMS_PITCH + lane] = sums[r];
  barrier();
  if (!finishes) return;

  precise vec2 totals = vec2(sum_of_lanes(thread), 0);
  if (IS_GATED) totals.y = sum_of_lanes(thread + PANEL_ROWS / 2);
  if (ROLE == NORMS) {
    precise vec2 all_squares = vec2(0);
    for (uint i = 0; i < gl_NumSubgroups; ++i) all_squares += subgroup_squares[i * ROWS + y_row];
    totals *= gain_of(all_squares, DEPTH, EPSILON);
  }
  if (BIAS_COUNT != 0) totals += biases;
  precise float result = activate(ACTIVATION, PARAMETER, totals.x);
  if (IS_GATED) result *= totals.y;
  if (TAKES_SHARE) result *= share_of(first_row);
  if (SCALES_Y) result *= y[y_at];
  if (IS_CUT && ROLE == BLENDS && piece_start != 0) added = y[y_at];
  y[y_at] = result + added;
}
