#version 450
// Chooses a row's experts. A workgroup for each row.
#define THREADS 128
#include "workgroup.glsl"
#include "rank.glsl"
#include "route.glsl"

layout(binding = 0) readonly buffer Scores { float scores[]; };
layout(binding = 3) writeonly buffer Routes { Route routes[]; };

layout(push_constant) uniform Arguments {
  uint expert_count;
  uint stride;
  uint top_k;
  bool normalizes;
};

shared uint ranks[MOST_EXPERTS];
shared uint chosen[MOST_EXPERTS];  // The best first.

void main() {
  const uint thread = gl_LocalInvocationIndex;
  const uint row = gl_WorkGroupID.x;
  const uint start = row * stride;
  for (uint e = thread; e < expert_count; e += THREADS) ranks[e] = rank_of(floatBitsToUint(scores[start + e]));
  barrier();
  for (uint e = thread; e < expert_count; e += THREADS) {
    uint better = 0;
    for (uint other = 0; other < expert_count; ++other) {
      better += uint(ranks[other] > ranks[e] || (ranks[other] == ranks[e] && other < e));
    }
    chosen[better] = e;
  }
  barrier();

  const float peak = scores[start + chosen[0]];
  float total = 0;
  for (uint i = thread; i < (normalizes ? top_k : expert_count); i += THREADS) {
    total += exp(scores[start + chosen[i]] - peak);
  }
  total = workgroup_sum(vec4(total)).x;
  for (uint i = thread; i < top_k; i += THREADS) {
    const uint entry = row * top_k + i;
    routes[entry].expert = chosen[i];
    routes[entry].share = exp(scores[start + chosen[i]] - peak) / total;
  }
}
