#version 450
// Sums the results of a row's experts by their shares, the best first. A workgroup for each row and 512 columns.
#include "route.glsl"

layout(local_size_x = 128) in;

layout(binding = 0) readonly buffer Results { vec4 results[]; };  // By place.
layout(binding = 1) writeonly buffer Y { vec4 y[]; };
layout(binding = 2) readonly buffer Addend { vec4 addend[]; };
layout(binding = 3) readonly buffer Routes { Route routes[]; };

layout(push_constant) uniform Arguments {
  uint width;
  uint stride;
  uint top_k;
  bool has_addend;
};

void main() {
  const uint row = gl_WorkGroupID.x;
  const uint quad = gl_WorkGroupID.y * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
  const uint quads = stride / 4;
  if (4 * quad >= width) return;
  vec4 sums = vec4(0);
  for (uint entry = row * top_k; entry < (row + 1) * top_k; ++entry) {
    sums = fma(vec4(routes[entry].share), results[routes[entry].place * quads + quad], sums);
  }
  if (has_addend) sums += addend[row * quads + quad];
  y[row * quads + quad] = mix(vec4(0), sums, lessThan(4 * quad + uvec4(0, 1, 2, 3), uvec4(width)));
}
