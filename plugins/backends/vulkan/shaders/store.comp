#version 450
// Turns a key and writes it and its value to the cache. A workgroup for each row and head.
#define THREADS 64
#include "workgroup.glsl"
#include "batch.glsl"
#include "cache.glsl"
#include "turn.glsl"

layout(binding = 1) readonly buffer V { float v[]; };
layout(binding = 6) writeonly buffer Cache { uint words[]; } cache[BANKS];

layout(push_constant) uniform Arguments {
  uint rows_at;
  uint stride;
  uint head_size;
  uint angles_stride;  // Zero if there is no rope.
  uint bank_pages;
};

// Element i of the key and of the value.
vec2 element(uint i) {
  if (i >= head_size) return vec2(0);
  const uint head = gl_WorkGroupID.x * stride + gl_WorkGroupID.y * head_size;
  const uint table = gl_WorkGroupID.x * angles_stride;
  return vec2(angles_stride != 0 ? turned(head, head_size, table, i) : x[head + i], v[head + i]);
}

// To the nearest half, ties to even. packHalf2x16 may round as it likes.
vec2 rounded(vec2 values) {
  const uvec2 bits = floatBitsToUint(values);
  return uintBitsToFloat(bits + 0xFFF + (bits >> 13 & 1) & 0xFFFFE000u);
}

void main() {
  const uint thread = gl_LocalInvocationIndex;
  uvec2 exponents = uvec2(27);
  for (uint i = thread; i < head_size; i += THREADS) {
    exponents = max(exponents, floatBitsToUint(element(i)) >> 23 & 255);
  }
  exponents = uvec2(workgroup_max(vec4(exponents, 0, 0)).xy);
  const bvec2 finite = lessThan(exponents, uvec2(255));
  const vec2 inverses = uintBitsToFloat(268 - exponents << 23);

  const uint at = rows_at + gl_WorkGroupID.x * ROW_WORDS;
  const uint slot = position_of(at) % PAGE_TOKENS;
  const Place place =
      place_of(page_of(at, position_of(at) / PAGE_TOKENS), bank_pages, gl_WorkGroupID.y, gl_NumWorkGroups.y);
  for (uint word = thread; word < HEAD / 2; word += THREADS) {
    const vec2 even = rounded(element(2 * word) * inverses);
    const vec2 odd = rounded(element(2 * word + 1) * inverses);
    cache[place.bank].words[place.start + (word / 4 * PAGE_TOKENS + slot) * 4 + word % 4] =
        finite.x ? packHalf2x16(vec2(even.x, odd.x)) : 0;
    cache[place.bank].words[place.start + VALUES_AT + slot * (HEAD / 2) + word] =
        finite.y ? packHalf2x16(vec2(even.y, odd.y)) : 0;
  }
  if (thread < 2) {
    cache[place.bank].words[place.start + SCALES_AT + thread * PAGE_TOKENS + slot] =
        finite[thread] ? exponents[thread] - 14 << 23 : 0x7FC00000;
  }
}
