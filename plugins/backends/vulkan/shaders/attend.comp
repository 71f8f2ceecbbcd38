#version 450
// Attention in float32 with a running softmax, a page at a time. Four queries share each vec4, or a single
// one has its x and leaves the compiler to drop the rest.
//
// A workgroup has PARTS times 64 invocations. For the scores an invocation is a position of the page, and the
// parts share the head; for the mix it is some elements of the head, and the parts share the page. The loads of
// the next page are in flight meanwhile. The cache's numbers are all finite, also in slots that nothing has
// written.
//
// With STORES, each row is the only one of its sequence, and its key and value are not in the cache yet. The
// split with its page puts them there, and takes them from shared memory. Loads of that slot race with the store,
// so whatever they give is selected away.
layout(constant_id = 5) const uint THREAD_COUNT = 64;
layout(local_size_x_id = 6) in;  // The same.
#define THREADS THREAD_COUNT
#define SIZE_IS_SPECIALISED
#include "workgroup.glsl"
#include "heads.glsl"
#include "queries.glsl"
#include "store.glsl"

layout(constant_id = 7) const uint KEY_LOADS = 1;  // How many loads are in flight.
layout(constant_id = 8) const uint VALUE_LOADS = 1;  // It divides SLOTS.
layout(constant_id = 9) const uint SHARED_VECTORS = 128;
layout(constant_id = 10) const uint STORES = 0;

const uint PARTS = THREADS / PAGE_TOKENS;
const uint QUADS = (QUERIES + 3) / 4;
const uint RUNS = (VECTOR_WORDS / 4 + PARTS - 1) / PARTS;  // Of four words of a key, for each part.
const uint SLOTS = PAGE_TOKENS / PARTS;
const uint WORDS = (VECTOR_WORDS + PAGE_TOKENS - 1) / PAGE_TOKENS;
const uint ELEMENTS = HEAD <= PAGE_TOKENS ? 1 : PER_WORD * WORDS;
const uint OWN_ELEMENTS = (HEAD + THREADS - 1) / THREADS;
const uint SHARES_AT = HEAD * QUADS;

// The queries as [HEAD][QUADS], and then scores and shares as [PARTS][QUADS][64]. At the end it holds the mixes
// as [PARTS][QUADS][HEAD].
shared vec4 staged[SHARED_VECTORS];
shared uint fresh[STORES * 2 * VECTOR_WORDS + 1];  // The new key, then the new value.

uint lane;
uint part;
uint position_count;
uvec4 keys[KEY_LOADS];
uint values[VALUE_LOADS * WORDS];
vec2 scales;
vec4 peaks[QUADS];
vec4 totals[QUADS];  // Of this invocation's positions.
vec4 mixes[QUADS * ELEMENTS];

vec4 sum_of(vec4 quad) { return QUERIES == 1 ? vec4(workgroup_sum(quad.x)) : workgroup_sum(quad); }
vec4 largest_of(vec4 quad) { return QUERIES == 1 ? vec4(workgroup_max(quad.x)) : workgroup_max(quad); }
vec4 staged_at(uint i) { return QUERIES == 1 ? vec4(staged[i / 4][i % 4]) : staged[i]; }
void stage(uint i, vec4 quad) {
  if (QUERIES == 1) {
    staged[i / 4][i % 4] = quad.x;
  } else {
    staged[i] = quad;
  }
}

// Four queries, before the gains of their norms.
vec4 query_elements[OWN_ELEMENTS];
vec4 query_squares[2];

void read_queries(uint q) {
  query_squares[0] = vec4(0);
  query_squares[1] = vec4(0);
  [[unroll]] for (uint i = 0; i < 4 * OWN_ELEMENTS; ++i) {
    const Head head = head_of(4 * q + i % 4);
    const uint index = i / 4 * THREADS + gl_LocalInvocationIndex;
    query_elements[i / 4][i % 4] = element_of(head, index);
    const vec2 square = square_of(head, index);
    query_squares[i / 2 % 2] += i % 2 == 0 ? vec4(square, 0, 0) : vec4(0, 0, square);
  }
}

void stage_queries(uint q) {
  vec4 gains = vec4(1);
  [[unroll]] for (uint k = 0; has_norm(QUERY) && k < min(QUERIES, 4); k += 2) {
    const vec4 both = workgroup_sum(QUERIES == 1 ? query_squares[0].xyxy : query_squares[k / 2]);
    gains[k] = gain_of(both.xy, HEAD_SIZE, epsilons[QUERY]);
    gains[k + 1] = gain_of(both.zw, HEAD_SIZE, epsilons[QUERY]);
  }
  [[unroll]] for (uint i = 0; i < OWN_ELEMENTS; ++i) {
    const uint index = i * THREADS + gl_LocalInvocationIndex;
    if (index < HEAD) stage(index * QUADS + q, query_elements[i] * gains);
  }
}

uint slots_of(uint page) { return min(position_count - page * PAGE_TOKENS, PAGE_TOKENS); }
uint run_of(uint n) { return min(part * RUNS + n, VECTOR_WORDS / 4 - 1); }
uint value_word(uint i) { return min(lane * ELEMENTS / PER_WORD + i % WORDS, VECTOR_WORDS - 1); }

void load_keys(Place place, uint page, uint first) {
  const uint start = place.start / 4 + min(lane, slots_of(page) - 1);
  [[unroll]] for (uint n = 0; n < KEY_LOADS; ++n) keys[n] = cache16[place.bank].words[start + run_of(first + n) * PAGE_TOKENS];
}

void load_scales(Place place) {
  const uint at = place.start + SCALES_AT + lane;
  scales = uintBitsToFloat(uvec2(cache4[place.bank].words[at], cache4[place.bank].words[at + PAGE_TOKENS]));
}

void load_values(Place place, uint page, uint first) {
  const uint slot = min(part * SLOTS + first, (slots_of(page) - 1) / VALUE_LOADS * VALUE_LOADS);
  const uint start = place.start + VALUES_AT + slot * VECTOR_WORDS;
  [[unroll]] for (uint i = 0; i < VALUE_LOADS * WORDS; ++i) {
    values[i] = cache4[place.bank].words[start + i / WORDS * VECTOR_WORDS + value_word(i)];
  }
}

// Of the whole head, though only in the first part.
void score(Place place, uint page, bool is_fresh, out vec4 scores[QUADS]) {
  [[unroll]] for (uint q = 0; q < QUADS; ++q) scores[q] = vec4(0);
  [[dont_unroll]] for (uint first = 0; first < RUNS; first += KEY_LOADS) {
    if (first != 0) load_keys(place, page, first);
    [[unroll]] for (uint n = 0; n < KEY_LOADS; ++n) {
      const uint run = run_of(first + n);
      if (is_fresh) keys[n] = uvec4(fresh[4 * run], fresh[4 * run + 1], fresh[4 * run + 2], fresh[4 * run + 3]);
      if (VECTOR_WORDS / 4 % (PARTS * KEY_LOADS) != 0 && (first + n >= RUNS || run != part * RUNS + first + n)) continue;
      [[unroll]] for (uint i = 0; i < 4 * PER_WORD; ++i) {
        const uint word = keys[n][i / PER_WORD];
        const vec4 element = vec4(PER_WORD == 1 ? uintBitsToFloat(word) : unpackHalf2x16(word)[i % 2]);
        [[unroll]] for (uint q = 0; q < QUADS; ++q) {
          scores[q] = fma(element, staged_at((run * 4 * PER_WORD + i) * QUADS + q), scores[q]);
        }
      }
    }
  }
}

void mix_values(Place place, uint page, uint fresh_slot) {
  [[dont_unroll]] for (uint first = 0; first < SLOTS && part * SLOTS + first < slots_of(page); first += VALUE_LOADS) {
    if (first != 0) load_values(place, page, first);
    const uint slot = part * SLOTS + first;
    if (STORES != 0 && fresh_slot - slot < VALUE_LOADS) {
      [[unroll]] for (uint i = 0; i < VALUE_LOADS * WORDS; ++i) {
        const uint word = fresh[VECTOR_WORDS + value_word(i)];
        values[i] = slot + i / WORDS == fresh_slot ? word : values[i];
      }
    }
    [[unroll]] for (uint i = 0; i < VALUE_LOADS * ELEMENTS; ++i) {
      const uint e = i % ELEMENTS;
      const uint word = values[i / ELEMENTS * WORDS + e / PER_WORD];
      const float half_value = ELEMENTS == 1 ? unpackHalf2x16(word >> lane % 2 * 16).x : unpackHalf2x16(word)[e % 2];
      const vec4 value = vec4(PER_WORD == 1 ? uintBitsToFloat(word) : half_value);
      [[unroll]] for (uint q = 0; q < QUADS; ++q) {
        const vec4 shares = staged_at(SHARES_AT + q * PAGE_TOKENS + slot + i / ELEMENTS);
        mixes[q * ELEMENTS + e] = fma(value, shares, mixes[q * ELEMENTS + e]);
      }
    }
  }
}

void finish() {
  [[unroll]] for (uint q = 0; q < QUADS; ++q) totals[q] = sum_of(part == 0 ? totals[q] : vec4(0));
  [[unroll]] for (uint i = 0; i < QUADS * ELEMENTS; ++i) {
    const uint element = lane * ELEMENTS + i % ELEMENTS;
    if (element < HEAD) stage((part * QUADS + i / ELEMENTS) * HEAD + element, mixes[i]);
  }
  barrier();
  [[unroll]] for (uint q = 0; q < QUADS; ++q) {
    for (uint element = gl_LocalInvocationIndex; element < HEAD_SIZE; element += THREADS) {
      precise vec4 sums = vec4(0);
      [[unroll]] for (uint p = 0; p < PARTS; ++p) sums += staged_at((p * QUADS + q) * HEAD + element);
      sums = mix(sums / totals[q], vec4(0), equal(totals[q], vec4(0)));
      [[unroll]] for (uint k = 0; k < 4; ++k) write(4 * q + k, element, sums[k]);
    }
    [[unroll]] for (uint k = 0; k < 4; ++k) {
      if (gl_LocalInvocationIndex == 0) write_weight(4 * q + k, peaks[q][k], totals[q][k]);
    }
  }
  join_splits(THREADS);
}

void main() {
  lane = gl_LocalInvocationIndex % PAGE_TOKENS;
  part = PARTS == 1 ? 0 : gl_LocalInvocationIndex / PAGE_TOKENS;
  // All that the first page needs is asked for before any of it is used. A return would come between those
  // loads, so in generation a workgroup without work does a page and drops it.
  const bool has_work = find_work();
  if (STORES == 0 && !has_work) return;
  read_queries(0);
  if (STORES != 0) read_key_and_value(first_row, key_head);
  position_count = position_of_query(QUERIES - 1) + 1;
  Place place = first_place();
  const Place last_place = place_at(end_page - 1);
  load_keys(place, first_page, 0);
  load_scales(place);
  load_values(place, first_page, 0);
  stage_queries(0);
  [[dont_unroll]] for (uint q = 1; q < QUADS; ++q) {
    read_queries(q);
    stage_queries(q);
  }

  vec2 fresh_scales = vec2(0);
  if (STORES != 0) {
    encode();
    [[unroll]] for (uint i = 0; i < OWN_WORDS; ++i) {
      const uint word = i * THREADS + gl_LocalInvocationIndex;
      if (word >= VECTOR_WORDS) break;
      fresh[word] = encoded_words[i].x;
      fresh[VECTOR_WORDS + word] = encoded_words[i].y;
    }
    fresh_scales = uintBitsToFloat(encoded_scales);
    if (has_work && first_query == 0 && first_position / PAGE_TOKENS < end_page) store(last_place, first_position % PAGE_TOKENS);
  }
  barrier();

  [[unroll]] for (uint q = 0; q < QUADS; ++q) {
    peaks[q] = vec4(LOWEST);
    totals[q] = vec4(0);
    [[unroll]] for (uint e = 0; e < ELEMENTS; ++e) mixes[q * ELEMENTS + e] = vec4(0);
  }

  uint page = first_page;
  do {
    // The last page is loaded again, because the compiler waits at once for a load that is under a condition.
    const uint next_page = min(page + 1, end_page - 1);
    const Place next = place_at(next_page);
    const uint fresh_slot = first_position - page * PAGE_TOKENS;
    const bool is_fresh = STORES != 0 && lane == fresh_slot;
    const vec2 own_scales = is_fresh ? fresh_scales : scales;
    vec4 scores[QUADS];
    score(place, page, is_fresh, scores);
    load_keys(next, next_page, 0);
    load_scales(next);
    if (PARTS != 1) {
      [[unroll]] for (uint q = 0; q < QUADS; ++q) {
        if (part != 0) stage(SHARES_AT + (part * QUADS + q) * PAGE_TOKENS + lane, scores[q]);
      }
      barrier();
    }

    // What a query does not see may be anything, so it is selected away and never multiplied by zero.
    [[unroll]] for (uint q = 0; q < QUADS; ++q) {
      const uvec4 last = uvec4(position_of_query(4 * q), position_of_query(4 * q + 1), position_of_query(4 * q + 2),
                               position_of_query(4 * q + 3));
      const bvec4 visible = are_visible(uvec4(page * PAGE_TOKENS + lane), last);
      vec4 own = vec4(LOWEST);
      if (part == 0) {
        [[unroll]] for (uint p = 1; p < PARTS; ++p) scores[q] += staged_at(SHARES_AT + (p * QUADS + q) * PAGE_TOKENS + lane);
        own = mix(own, capped(scores[q] * own_scales.x * scale), visible);
      }
      const vec4 peak = max(peaks[q], largest_of(own));
      const vec4 decay = exp(peaks[q] - peak);
      peaks[q] = peak;
      [[unroll]] for (uint e = 0; e < ELEMENTS; ++e) mixes[q * ELEMENTS + e] *= decay;
      if (part == 0) {
        const vec4 share = mix(vec4(0), exp(own - peak), visible);
        totals[q] = totals[q] * decay + share;
        stage(SHARES_AT + q * PAGE_TOKENS + lane, mix(vec4(0), share * own_scales.y, visible));
      }
    }
    barrier();

    // The barriers of the next workgroup_max keep the shares as they are until all have mixed.
    mix_values(place, page, fresh_slot);
    load_values(next, next_page, 0);
    place = next;
  } while (++page < end_page);
  if (has_work) finish();
}
