#version 450
// Normalises and turns a key, and writes it and its value to the cache. A workgroup for each row and head.
#define THREADS 64
#include "workgroup.glsl"
#include "batch.glsl"
#include "cache.glsl"
#include "gain.glsl"
#include "halves.glsl"
#include "turn.glsl"

layout(binding = 1) readonly buffer V { float v[]; };
layout(binding = 5) readonly buffer ValueNorm { float value_norm[]; };
layout(binding = 6) writeonly buffer Cache { uint words[]; } cache[BANKS];

layout(push_constant) uniform Arguments {
  uint rows_at;
  uint stride;
  uint head_size;
  uint angles_stride;
  uint pair_count;
  uint bank_pages;
  uint table_offset;
  bool has_norm;
  float epsilon;
  bool has_value_norm;
  float value_epsilon;
};

Head key;
float value_gain = 1;

void measure() {
  vec4 squares = vec4(0);
  for (uint i = gl_LocalInvocationIndex; i < head_size; i += THREADS) {
    squares += vec4(squares_of(vec4(x[key.start + i], 0, 0, 0)), squares_of(vec4(v[key.start + i], 0, 0, 0)));
  }
  squares = workgroup_sum(squares);
  key.gain = gain_of(squares.xy, head_size, epsilon);
  value_gain = gain_of(squares.zw, head_size, value_epsilon);
}

// Element i of the key and of the value.
vec2 element(uint i) {
  if (i >= head_size) return vec2(0);
  float value = v[key.start + i];
  if (has_value_norm) value = value * value_gain * value_norm[i];
  return vec2(turned(key, i), value);
}

// A word of the key and of the value, times their gains.
uvec2 words_at(uint word, vec2 gains) {
  if (PER_WORD == 1) return floatBitsToUint(element(word));
  const vec2 even = rounded(element(2 * word) * gains);
  const vec2 odd = rounded(element(2 * word + 1) * gains);
  return uvec2(packHalf2x16(vec2(even.x, odd.x)), packHalf2x16(vec2(even.y, odd.y)));
}

void main() {
  const uint thread = gl_LocalInvocationIndex;
  const uint row = gl_WorkGroupID.x;
  key = Head(row * stride + gl_WorkGroupID.y * head_size, row * angles_stride, pair_count, has_norm, 1);
  if (has_norm || has_value_norm) measure();

  uvec2 exponents = uvec2(0);
  for (uint i = thread; i < head_size; i += THREADS) {
    exponents = max(exponents, exponents_of(element(i)));
  }
  exponents = uvec2(workgroup_max(vec4(exponents, 0, 0)).xy);
  const bvec2 finite = lessThan(exponents, uvec2(255));
  const vec2 inverses = gains_for(exponents);

  const uint at = rows_at + row * ROW_WORDS;
  const uint slot = position_of(at) % PAGE_TOKENS;
  const uint page = page_of(at, table_offset + position_of(at) / PAGE_TOKENS);
  const Place place = place_of(page, bank_pages, gl_WorkGroupID.y, gl_NumWorkGroups.y);
  for (uint word = thread; word < VECTOR_WORDS; word += THREADS) {
    const uvec2 both = words_at(word, inverses);
    cache[place.bank].words[place.start + (word / 4 * PAGE_TOKENS + slot) * 4 + word % 4] = finite.x ? both.x : 0;
    cache[place.bank].words[place.start + VALUES_AT + slot * VECTOR_WORDS + word] = finite.y ? both.y : 0;
  }
  if (thread < 2) {
    cache[place.bank].words[place.start + SCALES_AT + thread * PAGE_TOKENS + slot] =
        PER_WORD == 1 && finite[thread] ? floatBitsToUint(1.0) : scale_bits_for(exponents[thread]);
  }
}
