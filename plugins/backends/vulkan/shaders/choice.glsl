// A part of dots.glsl. Each workgroup finds its expert from the router's scores, which is sooner done than a dispatch
// of its own. An *entry* is one of a row's choices: entry i is choice i % TOP_K of row i / TOP_K, the best first.
layout(binding = 3) readonly buffer Scores { float scores[]; };
layout(binding = 6) buffer Chosen { uint chosen[]; };  // The expert of each entry.

shared uint ranks[EXPERTS];
shared float sorted_scores[EXPERTS];
shared uint own_expert;

// All invocations call it together.
uint choose(uint entry) {
  const uint start = entry / TOP_K * ((EXPERTS + 63) / 64 * 64);
  for (uint e = gl_LocalInvocationIndex; e < EXPERTS; e += THREADS) {
    ranks[e] = rank_of(floatBitsToUint(scores[start + e]));
  }
  barrier();
  for (uint e = gl_LocalInvocationIndex; e < EXPERTS; e += THREADS) {
    const uint rank = ranks[e];
    uint better = 0;
    for (uint other = 0; other < EXPERTS; ++other) better += uint(ranks[other] > (other < e ? rank - 1 : rank));
    sorted_scores[better] = scores[start + e];
    if (better == entry % TOP_K) {
      own_expert = e;
      if (gl_WorkGroupID.y == 0) chosen[entry] = e;
    }
  }
  barrier();
  return own_expert;
}

float share_of(uint entry) {
  precise float total = 0;
  for (uint i = 0; i < (NORMALIZES ? TOP_K : EXPERTS); ++i) total += exp(sorted_scores[i] - sorted_scores[0]);
  return exp(sorted_scores[entry % TOP_K] - sorted_scores[0]) / total;
}
