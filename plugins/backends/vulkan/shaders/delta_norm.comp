#version 450
// The norm of each head and the gate after delta_scan.comp, in place. Sixteen invocations take a head.
#include "delta.glsl"
#include "gain.glsl"

layout(local_size_x = 128) in;

layout(binding = 0) readonly buffer Gate { float gate[]; };
layout(binding = 1) readonly buffer Norm { float norm[]; };
layout(binding = 4) buffer Y { float y[]; };

const uint COUNT = (VALUE_SIZE + 15) / 16;

shared vec2 squares[128];

// The workgroups are (heads, rows).
void main() {
  const uint thread = gl_LocalInvocationIndex;
  const uint head = gl_GlobalInvocationID.x / 16;
  const uint start = gl_WorkGroupID.y * stride + min(head, head_count - 1) * VALUE_SIZE;
  vec2 values[COUNT];  // With their factors.
  [[unroll]] for (uint i = 0; i < COUNT; ++i) {
    const uint column = min(16 * i + thread % 16, VALUE_SIZE - 1);
    values[i] = vec2(y[start + column], gate[start + column] * norm[column]);
    if (16 * i + thread % 16 >= VALUE_SIZE) values[i] = vec2(0);
  }
  vec2 sum = vec2(0);
  [[unroll]] for (uint i = 0; i < COUNT; ++i) sum += squares_of(vec4(values[i].x, 0, 0, 0));
  squares[thread] = sum;
  barrier();
  sum = vec2(0);
  [[unroll]] for (uint i = 0; i < 16; ++i) sum += squares[thread / 16 * 16 + i];
  const float gain = gain_of(sum, VALUE_SIZE, norm_epsilon);
  [[unroll]] for (uint i = 0; i < COUNT; ++i) {
    const uint column = 16 * i + thread % 16;
    if (head < head_count && column < VALUE_SIZE) y[start + column] = values[i].x * gain * values[i].y;
  }
}
