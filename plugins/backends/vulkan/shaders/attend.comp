#version 450
// Attention with a running softmax. A workgroup takes ROWS adjacent rows of one sequence, HEADS heads that
// share their keys, and one split of the context, a page at a time. For the scores an invocation is a position
// of the page; for the mix it is some elements of the head. Four queries share each vec4.
#define THREADS 64
#include "workgroup.glsl"
#include "activation.glsl"
#include "batch.glsl"
#include "cache.glsl"
#include "gain.glsl"
#include "turn.glsl"

layout(constant_id = 3) const uint ROWS = 1;
layout(constant_id = 4) const uint HEADS = 4;

const uint QUADS = ROWS * HEADS / 4;
const uint WORDS = (VECTOR_WORDS + THREADS - 1) / THREADS;
const uint ELEMENTS = HEAD <= THREADS ? 1 : PER_WORD * WORDS;
// How many loads are in flight. The cache's numbers are all finite, also in slots that nothing has written.
layout(constant_id = 5) const uint KEY_LOADS = 1;  // Divides HEAD / 8.
layout(constant_id = 6) const uint VALUE_LOADS = 1;
const float LOWEST = -1e38;

// The result, or if `is_partial` [row][head][split % splits][head_size + 2]: the mix, its peak and its total.
layout(binding = 1) writeonly buffer Y { float y[]; };
layout(binding = 6) readonly buffer Cache16 { uvec4 words[]; } cache16[BANKS];
layout(binding = 6) readonly buffer Cache4 { uint words[]; } cache4[BANKS];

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
  uint tiles_at;  // The first row of each tile, and of the one after the last. Unused if ROWS is 1.
  uint key_head_count;
  uint group_heads;
  uint split_pages;
  bool is_partial;
  float scale;
  uint window;
  float cap;
};

shared vec4 queries[HEAD * QUADS];
shared vec4 shares[QUADS * PAGE_TOKENS];

uint first_row;
uint row_count;
uint key_head;
uint first_head;  // Within the group.
uint split;

bool exists(uint query) { return query / HEADS < row_count && first_head + query % HEADS < group_heads; }
uint row_of(uint query) { return first_row + query / HEADS; }
uint head_of(uint query) { return key_head * group_heads + first_head + query % HEADS; }

uint start_of(uint query) { return exists(query) ? row_of(query) * stride + head_of(query) * head_size : 0; }

vec4 gains_of(uint q) {
  vec2 squares[4] = {vec2(0), vec2(0), vec2(0), vec2(0)};
  for (uint i = gl_LocalInvocationIndex; i < head_size; i += THREADS) {
    [[unroll]] for (uint k = 0; k < 4; ++k) squares[k] += squares_of(vec4(x[start_of(4 * q + k) + i], 0, 0, 0));
  }
  const vec4 low = workgroup_sum(vec4(squares[0], squares[1]));
  const vec4 high = workgroup_sum(vec4(squares[2], squares[3]));
  return vec4(gain_of(low.xy, head_size, epsilon), gain_of(low.zw, head_size, epsilon),
              gain_of(high.xy, head_size, epsilon), gain_of(high.zw, head_size, epsilon));
}

float query_element(uint query, uint element, float gain) {
  const uint table = exists(query) ? row_of(query) * angles_stride : 0;
  const Head head = Head(start_of(query), table, pair_count, has_norm, gain);
  const float value = turned(head, min(element, head_size - 1));
  return exists(query) && element < head_size ? value : 0;
}

void load_queries() {
  [[dont_unroll]] for (uint q = 0; q < QUADS; ++q) {
    vec4 gains = vec4(1);
    if (has_norm) gains = gains_of(q);
    for (uint i = gl_LocalInvocationIndex; i < HEAD; i += THREADS) {
      vec4 quad = vec4(0);
      [[unroll]] for (uint k = 0; k < 4; ++k) quad[k] = query_element(4 * q + k, i, gains[k]);
      queries[i * QUADS + q] = quad;
    }
  }
  barrier();
}

vec4 capped(vec4 scores) {
  if (cap == 0) return scores;
  [[dont_unroll]] for (uint k = 0; k < 4; ++k) scores[k] = softcap(scores[k], cap);
  return scores;
}

// Of the elements that share the word, the one with this index in its head.
float element_of(uint word, uint index) {
  return PER_WORD == 1 ? uintBitsToFloat(word) : unpackHalf2x16(word >> index % 2 * 16).x;
}

// Four words of the invocation's key.
uvec4 key_at(Place place, uint run) {
  return cache16[place.bank].words[place.start / 4 + run * PAGE_TOKENS + gl_LocalInvocationIndex];
}

void score(Place place, out vec4 scores[QUADS]) {
  [[unroll]] for (uint q = 0; q < QUADS; ++q) scores[q] = vec4(0);
  for (uint first = 0; first < VECTOR_WORDS / 4; first += KEY_LOADS) {
    uvec4 keys[KEY_LOADS];
    [[unroll]] for (uint n = 0; n < KEY_LOADS; ++n) keys[n] = key_at(place, first + n);
    [[unroll]] for (uint i = 0; i < 4 * PER_WORD * KEY_LOADS; ++i) {
      const uint word = keys[i / PER_WORD / 4][i / PER_WORD % 4];
      const vec4 element = vec4(PER_WORD == 1 ? uintBitsToFloat(word) : unpackHalf2x16(word)[i % 2]);
      [[unroll]] for (uint q = 0; q < QUADS; ++q) {
        scores[q] = fma(element, queries[(first * 4 * PER_WORD + i) * QUADS + q], scores[q]);
      }
    }
  }
}

void write(uint query, uint element, float mixed, float peak, float total) {
  if (!exists(query) || element >= head_size) return;
  if (!is_partial) {
    y[row_of(query) * stride + head_of(query) * head_size + element] = mixed / total;
    return;
  }
  const uint head = row_of(query) * key_head_count * group_heads + head_of(query);
  const uint start = (head * gl_NumWorkGroups.z + split % gl_NumWorkGroups.z) * (head_size + 2);
  y[start + element] = mixed;
  if (element == 0) {
    y[start + head_size] = peak;
    y[start + head_size + 1] = total;
  }
}

void main() {
  const uint thread = gl_LocalInvocationIndex;
  const uint tile = tiles_at + gl_WorkGroupID.x;
  first_row = ROWS == 1 ? gl_WorkGroupID.x : batch[tile] - batch[tiles_at];
  row_count = ROWS == 1 ? 1 : batch[tile + 1] - batch[tile];
  key_head = gl_WorkGroupID.y % key_head_count;
  first_head = gl_WorkGroupID.y / key_head_count * HEADS;

  const uint at = rows_at + first_row * ROW_WORDS;
  const uint first_position = position_of(at);
  const uint position_count = first_position + row_count;
  const uint window_page = window_start(first_position, window) / PAGE_TOKENS;
  split = window_page / split_pages + gl_WorkGroupID.z;
  const uint first_page = max(split * split_pages, window_page);
  const uint end_page = min((split + 1) * split_pages, (position_count + PAGE_TOKENS - 1) / PAGE_TOKENS);
  if (first_page >= end_page) return;
  load_queries();

  vec4 peaks[QUADS];
  vec4 totals[QUADS];  // Of this invocation's positions.
  vec4 mixes[QUADS * ELEMENTS];
  [[unroll]] for (uint q = 0; q < QUADS; ++q) {
    peaks[q] = vec4(LOWEST);
    totals[q] = vec4(0);
    [[unroll]] for (uint e = 0; e < ELEMENTS; ++e) mixes[q * ELEMENTS + e] = vec4(0);
  }

  for (uint page = first_page; page < end_page; ++page) {
    const Place place = place_of(page_of(at, table_offset + page), bank_pages, key_head, key_head_count);
    const uint scales = place.start + SCALES_AT + thread;
    const float key_scale = uintBitsToFloat(cache4[place.bank].words[scales]);
    const float value_scale = uintBitsToFloat(cache4[place.bank].words[scales + PAGE_TOKENS]);
    vec4 scores[QUADS];
    score(place, scores);

    // What a query does not see may be anything, so it is selected away and never multiplied by zero.
    [[unroll]] for (uint q = 0; q < QUADS; ++q) {
      const uvec4 last = first_position + min((4 * q + uvec4(0, 1, 2, 3)) / HEADS, row_count - 1);
      const uvec4 ages = last - (page * PAGE_TOKENS + thread);  // Those of later positions wrap.
      const bvec4 visible = lessThanEqual(ages, min(last, uvec4(window - 1)));
      const vec4 own = mix(vec4(LOWEST), capped(scores[q] * key_scale * scale), visible);
      const vec4 peak = max(peaks[q], workgroup_max(own));
      const vec4 decay = exp(peaks[q] - peak);
      const vec4 share = mix(vec4(0), exp(own - peak), visible);
      peaks[q] = peak;
      totals[q] = totals[q] * decay + share;
      [[unroll]] for (uint e = 0; e < ELEMENTS; ++e) mixes[q * ELEMENTS + e] *= decay;
      shares[q * PAGE_TOKENS + thread] = mix(vec4(0), share * value_scale, visible);
    }
    barrier();

    // The barriers of the next workgroup_max keep `shares` as it is until all have left this loop.
    for (uint first = 0; first < min(PAGE_TOKENS, position_count - page * PAGE_TOKENS); first += VALUE_LOADS) {
      uint words[VALUE_LOADS * WORDS];
      [[unroll]] for (uint i = 0; i < VALUE_LOADS * WORDS; ++i) {
        const uint word = min(thread * ELEMENTS / PER_WORD + i % WORDS, VECTOR_WORDS - 1);
        words[i] = cache4[place.bank].words[place.start + VALUES_AT + (first + i / WORDS) * VECTOR_WORDS + word];
      }
      [[unroll]] for (uint i = 0; i < VALUE_LOADS * ELEMENTS; ++i) {
        const uint e = i % ELEMENTS;
        const uint word = words[i / ELEMENTS * WORDS + e / PER_WORD];
        const vec4 value = vec4(element_of(word, thread * ELEMENTS + e));
        [[unroll]] for (uint q = 0; q < QUADS; ++q) {
          mixes[q * ELEMENTS + e] = fma(value, shares[q * PAGE_TOKENS + first + i / ELEMENTS], mixes[q * ELEMENTS + e]);
        }
      }
    }
  }

  [[unroll]] for (uint q = 0; q < QUADS; ++q) {
    const vec4 total = workgroup_sum(totals[q]);
    [[unroll]] for (uint e = 0; e < ELEMENTS; ++e) {
      [[dont_unroll]] for (uint i = 0; i < 4; ++i) {
        write(4 * q + i, thread * ELEMENTS + e, mixes[q * ELEMENTS + e][i], peaks[q][i], total[i]);
      }
    }
  }
}
