#version 450
// Joins the splits of attention, in order. A workgroup for each row and head.
#extension GL_EXT_control_flow_attributes : require
#include "batch.glsl"

const uint IN_FLIGHT = 8;

layout(local_size_x = 128) in;

layout(binding = 0) readonly buffer Partials { float partials[]; };
layout(binding = 1) writeonly buffer Y { float y[]; };

layout(push_constant) uniform Arguments {
  uint rows_at;
  uint stride;
  uint head_size;
  uint split_pages;
  uint split_count;
  uint window;
};

void main() {
  const uint row = gl_WorkGroupID.x;
  const uint head = gl_WorkGroupID.y;
  const uint pitch = head_size + 2;
  const uint start = (row * gl_NumWorkGroups.y + head) * split_count * pitch;
  const uint position = position_of(rows_at + row * ROW_WORDS);
  const uint first = window_start(position, window) / PAGE_TOKENS / split_pages;
  const uint last = position / PAGE_TOKENS / split_pages;

  for (uint i = gl_LocalInvocationIndex; i < head_size; i += gl_WorkGroupSize.x) {
    float peak = -1e38;
    vec2 sums = vec2(0);
    for (uint split = first; split <= last; split += IN_FLIGHT) {
      vec3 parts[IN_FLIGHT];
      const float earlier = peak;
      [[unroll]] for (uint n = 0; n < IN_FLIGHT; ++n) {
        const uint at = start + min(split + n, last) % split_count * pitch;
        parts[n] = vec3(partials[at + i], partials[at + head_size + 1], partials[at + head_size]);
        peak = max(peak, parts[n].z);
      }
      sums *= exp(earlier - peak);
      [[unroll]] for (uint n = 0; n < IN_FLIGHT; ++n) {
        if (split + n <= last) sums += exp(parts[n].z - peak) * parts[n].xy;
      }
    }
    y[row * stride + head * head_size + i] = sums.x / sums.y;
  }
}
