#version 450
// add, mul, silu and gelu_tanh, where no product has absorbed them. A workgroup for each row.
#include "activation.glsl"

layout(local_size_x = 128) in;

layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) writeonly buffer Y { float y[]; };
layout(binding = 2) readonly buffer B { float b[]; };

layout(push_constant) uniform Arguments {
  uint width;
  uint stride;
  uint activation;
  bool multiplies;
  bool adds;
};

void main() {
  const uint start = gl_WorkGroupID.x * stride;
  for (uint i = start + gl_LocalInvocationIndex; i < start + width; i += gl_WorkGroupSize.x) {
    float result = activate(activation, a[i]);
    if (multiplies) result *= b[i];
    if (adds) result += b[i];
    y[i] = result;
  }
}
