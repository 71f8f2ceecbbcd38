// What the two matrix products share: y = activation(main x + bias) * (factor x + bias) + addend, where x may
// first pass an RMS norm. The norm's gain is the same for a whole row, so it is applied after the sum.
#include "activation.glsl"
#include "gain.glsl"
#include "weights.glsl"

layout(binding = 1) readonly buffer X { vec4 x[]; };
layout(binding = 2) writeonly buffer Y { float y[]; };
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
  bool has_norm;
  float epsilon;
};

// Takes the sums of a panel's row and of the row four further on, which is its factor in a gated matrix.
void finish(uint row, uint panel, uint panel_row, float main_sum, float factor_sum) {
  const uint panel_outputs = is_gated ? PANEL_ROWS / 2 : PANEL_ROWS;
  const uint column = first_output + panel * panel_outputs + panel_row;
  if (row >= row_count || panel >= panel_count || panel_row >= panel_outputs || column >= width) return;
  if (bias_count >= 1) main_sum += bias[column];
  if (bias_count == 2) factor_sum += bias[y_stride + column];
  float result = activate(activation, main_sum);
  if (is_gated) result *= factor_sum;
  if (has_addend) result += addend[row * y_stride + column];
  y[row * y_stride + column] = result;
}
