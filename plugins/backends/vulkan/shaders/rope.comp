#version 450
// A rope that attention has not absorbed. A workgroup for each row.
#include "turn.glsl"

layout(local_size_x = 128) in;

layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Y { float y[]; };

layout(push_constant) uniform Arguments {
  uint width;
  uint stride;
  uint head_size;
  uint angles_stride;
  uint pair_count;
};

void main() {
  const uint row = gl_WorkGroupID.x;
  for (uint i = gl_LocalInvocationIndex; i < width; i += gl_WorkGroupSize.x) {
    const uint element = i % head_size;
    const uint start = row * stride + i - element;
    y[start + element] =
        turned(x[start + element], x[start + partner_of(element, pair_count)], element, pair_count, row * angles_stride);
  }
}
