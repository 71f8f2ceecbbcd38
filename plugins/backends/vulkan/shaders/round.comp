#version 450
// Makes a row ready for multiply_halves.comp: the norm if there is one, and then f16 with one scale, in the order
// of that shader's steps and padded to whole chunks. The scale is the row's last word.
//
// A workgroup takes a row, which it reads twice only if its registers cannot hold it. An invocation takes *units*:
// the same quad of each of a chunk's four slices.
layout(constant_id = 1) const uint THREADS = 256;
layout(local_size_x_id = 2) in;  // The same.
#define SIZE_IS_SPECIALISED
#include "workgroup.glsl"
#include "gain.glsl"
#include "halves.glsl"

layout(constant_id = 0) const uint HELD = 4;  // Units for each invocation.

layout(binding = 0) readonly buffer X { vec4 x[]; };
layout(binding = 1) writeonly buffer Y { uvec4 y[]; };
layout(binding = 2) readonly buffer NormScale { vec4 norm_scale[]; };

layout(push_constant) uniform Arguments {
  uint depth;
  uint x_stride;
  uint y_stride;
  bool has_norm;
  float epsilon;
};

vec4 values[4 * HELD];
vec2 squares = vec2(0);

uint quad_of(uint first, uint i) {
  const uint unit = first + i / 4 * THREADS;
  return unit / 8 * 32 + i % 4 * 8 + unit % 8;
}

void load(uint first, bool measures) {
  const uint quads = x_stride / 4;
  [[unroll]] for (uint i = 0; i < 4 * HELD; ++i) values[i] = x[gl_WorkGroupID.x * quads + min(quad_of(first, i), quads - 1)];
  [[unroll]] for (uint i = 0; i < 4 * HELD; ++i) values[i] = quad_of(first, i) < quads ? values[i] : vec4(0);
  if (!has_norm) return;
  [[unroll]] for (uint i = 0; i < 4 * HELD; ++i) {
    if (measures) squares += squares_of(values[i]);
    values[i] *= norm_scale[min(quad_of(first, i), quads - 1)];
  }
}

void main() {
  const uint units = (depth + 127) / 128 * 8;
  const uint y_start = gl_WorkGroupID.x * (y_stride / 4);
  uvec4 largest = uvec4(0);
  for (uint first = gl_LocalInvocationIndex; first < units; first += HELD * THREADS) {
    load(first, true);
    [[unroll]] for (uint i = 0; i < 4 * HELD; ++i) largest = max(largest, floatBitsToUint(values[i]) & 0x7FFFFFFF);
  }
  const uvec2 exponents = exponents_of(uintBitsToFloat(max(largest.xy, largest.zw)));
  const uint exponent = uint(workgroup_max(float(max(exponents.x, exponents.y))));
  const float gain = gains_for(uvec2(exponent)).x;
  for (uint first = gl_LocalInvocationIndex; first < units; first += HELD * THREADS) {
    if (units > HELD * THREADS) load(first, false);
    [[unroll]] for (uint i = 0; i < 2 * HELD; ++i) {
      uvec4 pairs;
      [[unroll]] for (uint slice = 0; slice < 4; ++slice) {
        const vec4 quad = values[i / 2 * 4 + slice];
        pairs[slice] = packHalf2x16(rounded((i % 2 == 0 ? quad.xz : quad.yw) * gain));
      }
      const uint unit = first + i / 2 * THREADS;
      if (unit < units) y[y_start + 2 * unit + i % 2] = exponent < 255 ? pairs : uvec4(0);
    }
  }
  float scale = uintBitsToFloat(scale_bits_for(exponent));
  if (has_norm) scale *= gain_of(workgroup_sum(squares.xyxy).xy, depth, epsilon);
  if (gl_LocalInvocationIndex == 0) y[y_start + y_stride / 4 - 1] = uvec4(floatBitsToUint(scale));
}
