#version 450
// A rope that attention has not absorbed. A workgroup for each row.
#include "turn.glsl"

layout(local_size_x = 128) in;

layout(binding = 1) writeonly buffer Y { float y[]; };

layout(push_constant) uniform Arguments {
  uint width;
  uint stride;
  uint head_size;
  uint angles_stride;
};

void main() {
  const uint row = gl_WorkGroupID.x;
  for (uint i = gl_LocalInvocationIndex; i < width; i += gl_WorkGroupSize.x) {
    y[row * stride + i] = turned(row * stride + i - i % head_size, head_size, row * angles_stride, i % head_size);
  }
}
