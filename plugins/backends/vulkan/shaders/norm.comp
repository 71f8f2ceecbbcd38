#version 450
// rms_norm and layer_norm, a workgroup for each row.
#define THREADS 128
#include "workgroup.glsl"
#include "gain.glsl"

layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Y { float y[]; };
layout(binding = 2) readonly buffer Weights { float weights[]; };  // [scale, bias][stride]

layout(push_constant) uniform Arguments {
  uint width;
  uint stride;
  bool is_layer_norm;
  float epsilon;
};

void main() {
  const uint thread = gl_LocalInvocationIndex;
  const uint start = gl_WorkGroupID.x * stride;
  float mean = 0;
  if (is_layer_norm) {
    for (uint i = thread; i < width; i += THREADS) mean += x[start + i];
    mean = workgroup_sum(vec4(mean)).x / float(width);
  }
  vec2 squares = vec2(0);
  for (uint i = thread; i < width; i += THREADS) squares += squares_of(vec4(x[start + i] - mean, 0, 0, 0));
  const float gain = gain_of(workgroup_sum(squares.xyxy).xy, width, epsilon);
  for (uint i = thread; i < width; i += THREADS) {
    y[start + i] = (x[start + i] - mean) * gain * weights[i] + (is_layer_norm ? weights[stride + i] : 0);
  }
}
