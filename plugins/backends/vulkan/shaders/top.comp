#version 450
// The best logits of one segment of one row, best first. Each round finds one and strikes it out.
#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#include "rank.glsl"

const uint THREADS = 128;
const uint EACH = 16;

layout(local_size_x = THREADS) in;

layout(binding = 0) readonly buffer Logits { uint logits[]; };
layout(binding = 1) writeonly buffer Top { uvec2 top[]; };  // [row][segment][top_count] of token and logit.

layout(push_constant) uniform Arguments {
  uint width;
  uint stride;
  uint top_stride;
  uint top_count;
};

shared uvec2 by_subgroup[THREADS];

// Of two ranks with their tokens.
uvec2 better(uvec2 a, uvec2 b) { return b.x > a.x || (b.x == a.x && b.y < a.y) ? b : a; }

void main() {
  const uint row = gl_WorkGroupID.x;
  const uint segment_start = gl_WorkGroupID.y * THREADS * EACH;
  const uint first = segment_start + gl_LocalInvocationIndex;
  uint ranks[EACH];
  [[unroll]] for (uint i = 0; i < EACH; ++i) {
    const uint token = first + i * THREADS;
    // Loads under a condition would wait for each other.
    ranks[i] = rank_of(logits[row * stride + min(token, width - 1)]) * uint(token < width);
  }

  for (uint place = 0; place < min(top_count, width - segment_start); ++place) {
    uvec2 best = uvec2(ranks[0], first);
    [[unroll]] for (uint i = 1; i < EACH; ++i) best = better(best, uvec2(ranks[i], first + i * THREADS));
    const uint rank = subgroupMax(best.x);
    best = uvec2(rank, subgroupMin(best.x == rank ? best.y : 0xFFFFFFFFu));
    if (subgroupElect()) by_subgroup[gl_SubgroupID] = best;
    barrier();
    for (uint i = 0; i < gl_NumSubgroups; ++i) best = better(best, by_subgroup[i]);
    barrier();

    [[unroll]] for (uint i = 0; i < EACH; ++i) ranks[i] = best.y == first + i * THREADS ? 0 : ranks[i];
    if (gl_LocalInvocationIndex == 0) {
      top[row * (top_stride / 2) + gl_WorkGroupID.y * top_count + place] =
          uvec2(best.y, logits[row * stride + best.y]);
    }
  }
}
