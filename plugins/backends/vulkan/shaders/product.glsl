// What the matrix products share: y = activation(main x + bias) * (factor x + bias) + addend, where x may
// first pass an RMS norm. The norm's gain is the same for a whole row, so it is applied after the sum.
#include "activation.glsl"
#include "gain.glsl"
#include "route.glsl"
#include "weights.glsl"

layout(binding = 1) readonly buffer X { vec4 x[]; };
layout(binding = 2) buffer Y { float y[]; };
layout(binding = 3) readonly buffer Addend { float addend[]; };
layout(binding = 3) readonly buffer Routes { Route routes[]; };  // For experts, which have no addend.
layout(binding = 4) readonly buffer Bias { float bias[]; };  // [main, factor][y_stride]
layout(binding = 2) buffer YQuads { vec4 y_quads[]; };
layout(binding = 3) readonly buffer AddendQuads { vec4 addend_quads[]; };
layout(binding = 4) readonly buffer BiasQuads { vec4 bias_quads[]; };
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
  bool has_norm;
  float epsilon;
  float parameter;
  // If there are experts, the weights hold `panel_count` panels of each, and rows are places of `routes`.
  uint first_expert;
  uint expert_count;
  bool picks_sources;  // x has the rows of the batch, not places.
  bool scales_y;       // The result is multiplied by what y holds.
  uint zero;
};

// A workgroup's rows, of which it may have none, and where their matrix starts.
struct Work {
  uint first_row;
  uint rows;
  uint first_panel;
};

Work work_of(uint most_rows) {
  const uint tile = gl_WorkGroupID.x;
  if (expert_count == 0) return Work(tile * most_rows, min(most_rows, row_count - tile * most_rows), 0);
  const uint expert = routes[tile].tile_expert - first_expert;
  return Work(routes[tile].tile_first, expert < expert_count ? routes[tile].tile_rows : 0, expert * panel_count);
}

// In quads. Past the workgroup's rows, its last stands in.
uint x_start_of(Work work, uint index) {
  uint row = work.first_row + min(index, work.rows - 1);
  if (picks_sources) row = routes[row].source;
  return row * (x_stride / 4);
}

// Takes the sums of a panel's row and of the row four further on, which is its factor in a gated matrix.
void finish(uint row, uint panel, uint panel_row, float main_sum, float factor_sum) {
  const uint panel_outputs = is_gated ? PANEL_ROWS / 2 : PANEL_ROWS;
  const uint column = first_output + panel * panel_outputs + panel_row;
  if (panel >= panel_count || panel_row >= panel_outputs || column >= width) return;
  if (bias_count >= 1) main_sum += bias[column];
  if (bias_count == 2) factor_sum += bias[y_stride + column];
  float result = activate(activation, parameter, main_sum);
  if (is_gated) result *= factor_sum;
  if (scales_y) result *= y[row * y_stride + column];
  if (has_addend) result += addend[row * y_stride + column];
  y[row * y_stride + column] = result;
}

vec4 addend_at(uint row, uint column) { return has_addend ? addend_quads[(row * y_stride + column) / 4] : vec4(0); }

// Takes the sums of four outputs, and in a gated matrix their factors. The padding of y stays zero.
void finish_quad(uint row, uint column, uint kind, vec4 sums, vec4 factors, vec4 addends) {
  const uint at = (row * y_stride + column) / 4;
  if (bias_count >= 1) sums += bias_quads[column / 4];
  if (bias_count == 2) factors += bias_quads[(y_stride + column) / 4];
  [[unroll]] for (uint i = 0; i < 4; ++i) sums[i] = activate(kind, parameter, sums[i]);
  if (is_gated) sums *= factors;
  if (scales_y) sums *= y_quads[at];
  if (has_addend) sums += addends;
  y_quads[at] = mix(vec4(0), sums, lessThan(column + uvec4(0, 1, 2, 3), uvec4(width)));
}
