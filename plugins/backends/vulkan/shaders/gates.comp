#version 450
// What gated_delta needs of a row besides q, k and v, which may meanwhile be convolved. An invocation takes one
// head, and one element of the result.
#extension GL_EXT_control_flow_attributes : require
#include "activation.glsl"

layout(local_size_x = 128) in;

layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer B { float b[]; };
layout(binding = 2) readonly buffer Weights { float weights[]; };  // [rate, bias][heads_stride]
layout(binding = 3) readonly buffer Gate { float gate[]; };
layout(binding = 4) readonly buffer Norm { float norm[]; };
// For each row: the decay and the strength of each head's update, and then `factor_count` factors by which the
// normalised result is multiplied.
layout(binding = 5) writeonly buffer Gates { float gates[]; };

layout(push_constant) uniform Arguments {
  uint head_count;
  uint heads_stride;
  uint factor_count;
  uint value_size;
  uint stride;
  uint gates_stride;
};

// By the series of atanh, since Vulkan's log is coarse near 1.
float softplus(float x) {
  const float e = exp(-abs(x));
  const float z = e / (2 + e);
  float sum = 0;
  [[unroll]] for (int n = 13; n > 0; n -= 2) sum = sum * z * z + 1.0 / n;
  return max(x, 0) + 2 * z * sum;
}

void main() {
  const uint i = gl_GlobalInvocationID.x;
  const uint row = gl_WorkGroupID.y;
  if (i < factor_count) gates[row * gates_stride + 2 * head_count + i] = gate[row * stride + i] * norm[i % value_size];
  if (i >= head_count) return;
  const uint at = row * heads_stride + i;
  gates[row * gates_stride + 2 * i] = exp(weights[i] * softplus(a[at] + weights[heads_stride + i]));
  gates[row * gates_stride + 2 * i + 1] = activate(SIGMOID, 0, b[at]);
}
