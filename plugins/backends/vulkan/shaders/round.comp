#version 450
// Makes a row ready for multiply_halves.comp: the norm if there is one, and then f16 with one scale. The scale
// is the row's last word. A workgroup for each row.
#define THREADS 128
#include "workgroup.glsl"
#include "gain.glsl"
#include "halves.glsl"

layout(binding = 0) readonly buffer X { vec4 x[]; };
layout(binding = 1) writeonly buffer Y { uvec2 y[]; };
layout(binding = 2) readonly buffer NormScale { vec4 norm_scale[]; };

layout(push_constant) uniform Arguments {
  uint depth;
  uint x_stride;
  uint y_stride;
  bool has_norm;
  float epsilon;
};

const uint IN_FLIGHT = 4;

void main() {
  const uint quads = x_stride / 4;
  const uint x_start = gl_WorkGroupID.x * quads;
  const uint y_start = gl_WorkGroupID.x * (y_stride / 2);
  vec2 squares = vec2(0);
  uvec2 exponents = uvec2(0);
  for (uint first = gl_LocalInvocationIndex; first < quads; first += IN_FLIGHT * THREADS) {
    [[unroll]] for (uint n = 0; n < IN_FLIGHT; ++n) {
      const uint i = min(first + n * THREADS, quads - 1);
      vec4 values = x[x_start + i];
      if (first + n * THREADS < quads) squares += squares_of(values);
      if (has_norm) values *= norm_scale[i];
      exponents = max(exponents, max(exponents_of(values.xy), exponents_of(values.zw)));
    }
  }
  const uint exponent = uint(workgroup_max(vec4(max(exponents.x, exponents.y))).x);
  const float gain = gains_for(uvec2(exponent)).x;
  for (uint first = gl_LocalInvocationIndex; first < quads; first += IN_FLIGHT * THREADS) {
    vec4 values[IN_FLIGHT];
    [[unroll]] for (uint n = 0; n < IN_FLIGHT; ++n) {
      const uint i = min(first + n * THREADS, quads - 1);
      values[n] = (has_norm ? x[x_start + i] * norm_scale[i] : x[x_start + i]) * gain;
    }
    [[unroll]] for (uint n = 0; n < IN_FLIGHT; ++n) {
      const uvec2 halves = uvec2(packHalf2x16(rounded(values[n].xy)), packHalf2x16(rounded(values[n].zw)));
      if (first + n * THREADS < quads) y[y_start + first + n * THREADS] = exponent < 255 ? halves : uvec2(0);
    }
  }
  float scale = uintBitsToFloat(scale_bits_for(exponent));
  if (has_norm) scale *= gain_of(workgroup_sum(squares.xyxy).xy, depth, epsilon);
  if (gl_LocalInvocationIndex == 0) y[y_start + y_stride / 2 - 1] = uvec2(0, floatBitsToUint(scale));
}
