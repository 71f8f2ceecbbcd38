#version 450
// Attention on cooperative matrices of f16 with float32 sums, and a running softmax.
//
// A workgroup takes KEYS positions at a time through shared memory, while the next ones are being loaded. Each
// subgroup has BAND of its queries. Nothing says which invocation holds which element of a matrix, so the scores
// pass through shared memory too, where LANES invocations take each query.
//
// Queries are scaled as keys are. A share is multiplied by its value's scale over the largest such scale that
// the query has seen, so f16 holds it. Scores are in units of log 2.
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
#include "cooperative.glsl"
#include "heads.glsl"
#include "queries.glsl"

layout(constant_id = 12) const uint BAND = 16;
layout(constant_id = 13) const uint KEYS = 32;
layout(constant_id = 14) const uint SHARED_VECTORS = 2048;

const float LOG2_E = 1.4426950409;
// A query's peak follows its scores only when they pass it by this much, so that its mix is seldom rescaled.
const float SLACK = 6;
const float SHARE_GAIN = 512;

const uint RUNS = HEAD / 8;
const uint PADDED = (HEAD + 15) / 16 * 16;
const uint PITCH = PADDED / 8 + 1;  // Pitches are odd, which puts rows in different banks.
const uint SCORES_PITCH = KEYS / 4 + 1;
const uint SHARES_PITCH = KEYS / 8 + 1;
const uint VALUES_START = KEYS * PITCH;
const uint BANDS_START = 2 * KEYS * PITCH;
const uint LOADS = (KEYS * RUNS + THREADS - 1) / THREADS;
const uint DOWN = BAND / M;
const uint ACROSS = PADDED / N;
const uint DEPTH = PADDED / K;
const uint LANES = SUBGROUP / BAND;
const uint OWN_QUADS = KEYS / 4 / LANES;  // It is even.
const uint OWN_WORDS = (PADDED / 2 + SUBGROUP - 1) / SUBGROUP;

// The keys, the values, and a scratch for each subgroup. At first it holds the queries.
shared uvec4 tile[SHARED_VECTORS];
shared vec4 scales[2 * KEYS / 4];  // Of the keys, then of the values.

uint band_query;  // The subgroup's first.
uint scratch;
uint own_row;  // Within the band.
uint own_lane;
Rows queries[DOWN * DEPTH];
Sums mixes[DOWN * ACROSS];
uvec4 keys[LOADS];
uvec4 values[LOADS];
uvec4 own_scales;
// These are of the invocation's query.
float query_scale;
float peak = LOWEST;
float total = 0;       // Of the invocation's positions.
float top_scale = 1.0 / 20769187434139310514121985316880384.0;  // 2^-114, the least that a value has.

// A subgroup rounds one query at a time. RoPE is linear, so the gain of a norm can join the scale.
void stage_queries() {
  const uint IN_FLIGHT = 4;
  const uint lane = gl_SubgroupInvocationID;
  [[dont_unroll]] for (uint first = 0; first < BAND && band_query + first < query_count; first += IN_FLIGHT) {
    vec2 pairs[IN_FLIGHT * OWN_WORDS];
    [[unroll]] for (uint i = 0; i < IN_FLIGHT * OWN_WORDS; ++i) {
      const Head head = head_of(band_query + first + i / OWN_WORDS);
      const uint element = 2 * (i % OWN_WORDS * SUBGROUP + lane);
      pairs[i] = vec2(element_of(head, element), element_of(head, element + 1));
    }
    [[unroll]] for (uint n = 0; n < IN_FLIGHT; ++n) {
      uvec2 exponents = uvec2(0);
      [[unroll]] for (uint i = 0; i < OWN_WORDS; ++i) exponents = max(exponents, exponents_of(pairs[n * OWN_WORDS + i]));
      const uint exponent = subgroupMax(max(exponents.x, exponents.y));
      float factor = uintBitsToFloat(scale_bits_for(exponent));
      if (has_norm(QUERY)) {
        vec2 squares = vec2(0);
        [[unroll]] for (uint i = 0; i < 2 * OWN_WORDS; ++i) squares += square_of(head_of(band_query + first + n), i * SUBGROUP + lane);
        factor *= gain_of(subgroupAdd(squares), HEAD_SIZE, epsilons[QUERY]);
      }
      if (first + n == own_row) query_scale = factor * scale;
      [[unroll]] for (uint i = 0; i < OWN_WORDS; ++i) {
        const uint word = i * SUBGROUP + lane;
        const uint halves = packHalf2x16(rounded(pairs[n * OWN_WORDS + i] * gains_for(uvec2(exponent))));
        if (word < PADDED / 2) tile[(band_query + first + n) * PITCH + word / 4][word % 4] = halves;
      }
    }
  }
}

bool has_load(uint i) { return (i + 1) * THREADS <= KEYS * RUNS || i * THREADS + gl_LocalInvocationIndex < KEYS * RUNS; }

void load(Place place, uint position) {
  const uint slot = position % PAGE_TOKENS;
  [[unroll]] for (uint i = 0; i < LOADS; ++i) {
    const uint unit = min(i * THREADS + gl_LocalInvocationIndex, KEYS * RUNS - 1);
    keys[i] = cache16[place.bank].words[place.start / 4 + unit / KEYS * PAGE_TOKENS + slot + unit % KEYS];
    values[i] = cache16[place.bank].words[(place.start + VALUES_AT) / 4 + slot * RUNS + unit];
  }
  const uint quad = gl_LocalInvocationIndex % (2 * KEYS / 4);
  const uint word = place.start + SCALES_AT + quad / (KEYS / 4) * PAGE_TOKENS + slot;
  own_scales = cache16[place.bank].words[word / 4 + quad % (KEYS / 4)];
}

void put() {
  const uint thread = gl_LocalInvocationIndex;
  [[unroll]] for (uint i = 0; i < LOADS; ++i) {
    const uint unit = i * THREADS + thread;
    if (!has_load(i)) break;
    tile[unit % KEYS * PITCH + unit / KEYS] = keys[i];
    tile[VALUES_START + unit / RUNS * PITCH + unit % RUNS] = values[i];
  }
  if (thread < 2 * KEYS / 4) scales[thread] = uintBitsToFloat(own_scales);
  if (PADDED != HEAD) {
    for (uint row = thread; row < 2 * KEYS; row += THREADS) tile[row * PITCH + RUNS] = uvec4(0);
  }
}

void score() {
  Sums scores[DOWN * (KEYS / N)];
  [[unroll]] for (uint i = 0; i < DOWN * (KEYS / N); ++i) scores[i] = Sums(0);
  EACH(k, DEPTH) {
    [[unroll]] for (uint j = 0; j < KEYS / N; ++j) {
      Columns columns;
      coopMatLoad(columns, tile, j * N * PITCH + k * K / 8, PITCH, gl_CooperativeMatrixLayoutColumnMajor);
      [[unroll]] for (uint i = 0; i < DOWN; ++i) {
        scores[j * DOWN + i] = coopMatMulAdd(queries[i * DEPTH + k], columns, scores[j * DOWN + i]);
      }
    }
  }
  [[unroll]] for (uint i = 0; i < DOWN * (KEYS / N); ++i) {
    coopMatStore(scores[i], tile, scratch + i % DOWN * M * SCORES_PITCH + i / DOWN * N / 4, SCORES_PITCH,
                 gl_CooperativeMatrixLayoutRowMajor);
  }
  meet_subgroup();
}

// Multiplies each query's mix by the factor of its invocations.
void rescale(float factor) {
  [[unroll]] for (uint i = 0; i < N / 4; ++i) {
    if (own_lane == 0) tile[scratch + own_row * SCORES_PITCH + i] = uvec4(floatBitsToUint(factor));
  }
  meet_subgroup();
  [[unroll]] for (uint i = 0; i < DOWN; ++i) {
    Sums factors;
    coopMatLoad(factors, tile, scratch + i * M * SCORES_PITCH, SCORES_PITCH, gl_CooperativeMatrixLayoutRowMajor);
    [[unroll]] for (uint j = 0; j < ACROSS; ++j) mixes[i * ACROSS + j] = mixes[i * ACROSS + j] * factors;
  }
  meet_subgroup();
}

float largest_of(vec4 v) { return max(max(v.x, v.y), max(v.z, v.w)); }

// Turns the scores in the scratch into shares. What a query does not see may be anything, so it is selected away.
void weigh(uint position, bool is_edge) {
  const uint first_quad = own_lane * OWN_QUADS;
  vec4 scores[OWN_QUADS];
  vec4 value_scales[OWN_QUADS];
  [[unroll]] for (uint i = 0; i < OWN_QUADS; ++i) {
    scores[i] = uintBitsToFloat(tile[scratch + own_row * SCORES_PITCH + first_quad + i]) * scales[first_quad + i];
    value_scales[i] = scales[KEYS / 4 + first_quad + i];
  }
  meet_subgroup();
  if (HAS_CAP) {
    [[unroll]] for (uint i = 0; i < OWN_QUADS; ++i) scores[i] = capped(scores[i] * query_scale);
  }
  const float factor = HAS_CAP ? LOG2_E : query_scale * LOG2_E;
  [[unroll]] for (uint i = 0; i < OWN_QUADS; ++i) {
    precise vec4 scaled = scores[i] * factor;
    scores[i] = scaled;
  }
  if (is_edge) {
    const uvec4 last = uvec4(position_of_query(band_query + own_row));
    [[unroll]] for (uint i = 0; i < OWN_QUADS; ++i) {
      const bvec4 visible = are_visible(position + 4 * (first_quad + i) + uvec4(0, 1, 2, 3), last);
      scores[i] = mix(vec4(2 * LOWEST), scores[i], visible);
      value_scales[i] = mix(vec4(0), value_scales[i], visible);
    }
  }

  vec2 largest = vec2(LOWEST, top_scale);
  [[unroll]] for (uint i = 0; i < OWN_QUADS; ++i) largest = max(largest, vec2(largest_of(scores[i]), largest_of(value_scales[i])));
  [[unroll]] for (uint i = 1; i < LANES; i *= 2) largest = max(largest, subgroupShuffleXor(largest, i * BAND));
  const bool rises = largest.x > peak + SLACK;
  if (subgroupAny(rises || largest.y > top_scale)) {
    const float decay = rises ? exp2(peak - largest.x) : 1;
    rescale(largest.y > top_scale ? decay * (top_scale / largest.y) : decay);
    total *= decay;
    if (rises) peak = largest.x;
    top_scale = largest.y;
  }

  const float gain = SHARE_GAIN / top_scale;
  uvec2 halves[OWN_QUADS];
  [[unroll]] for (uint i = 0; i < OWN_QUADS; ++i) {
    const vec4 shares = exp2(scores[i] - peak);
    total += (shares.x + shares.y) + (shares.z + shares.w);
    const vec4 scaled = value_scales[i] * gain * shares;
    halves[i] = uvec2(packHalf2x16(scaled.xy), packHalf2x16(scaled.zw));
  }
  [[unroll]] for (uint i = 0; i < OWN_QUADS; i += 2) {
    tile[scratch + own_row * SHARES_PITCH + (first_quad + i) / 2] = uvec4(halves[i], halves[i + 1]);
  }
  meet_subgroup();
}

void mix_values() {
  [[unroll]] for (uint k = 0; k < KEYS; k += K) {
    Rows shares[DOWN];
    [[unroll]] for (uint i = 0; i < DOWN; ++i) {
      coopMatLoad(shares[i], tile, scratch + i * M * SHARES_PITCH + k / 8, SHARES_PITCH, gl_CooperativeMatrixLayoutRowMajor);
    }
    EACH(j, ACROSS) {
      Columns columns;
      coopMatLoad(columns, tile, VALUES_START + k * PITCH + j * N / 8, PITCH, gl_CooperativeMatrixLayoutRowMajor);
      [[unroll]] for (uint i = 0; i < DOWN; ++i) mixes[i * ACROSS + j] = coopMatMulAdd(shares[i], columns, mixes[i * ACROSS + j]);
    }
  }
}

// The mixes leave through the scratch, KEYS elements at a time.
void finish() {
  [[unroll]] for (uint i = 1; i < LANES; i *= 2) total += subgroupShuffleXor(total, i * BAND);
  rescale(total == 0 ? 0 : top_scale / SHARE_GAIN / total);
  if (own_lane == 0) write_weight(band_query + own_row, peak / LOG2_E, total);
  [[dont_unroll]] for (uint first = 0; first < HEAD; first += KEYS) {
    [[unroll]] for (uint i = 0; i < DOWN * ACROSS; ++i) {
      const uint element = i % ACROSS * N;
      if (element / KEYS * KEYS != first) continue;
      coopMatStore(mixes[i], tile, scratch + i / ACROSS * M * SCORES_PITCH + element % KEYS / 4, SCORES_PITCH,
                   gl_CooperativeMatrixLayoutRowMajor);
    }
    meet_subgroup();
    for (uint unit = gl_SubgroupInvocationID; unit < BAND * KEYS / 4; unit += SUBGROUP) {
      const uint row = unit / (KEYS / 4);
      const uint quad = unit % (KEYS / 4);
      write_quad(band_query + row, first / 4 + quad, uintBitsToFloat(tile[scratch + row * SCORES_PITCH + quad]));
    }
    meet_subgroup();
  }
}

void main() {
  if (!find_work()) return;
  band_query = gl_SubgroupID * BAND;
  scratch = BANDS_START + band_query * SCORES_PITCH;
  own_row = gl_SubgroupInvocationID % BAND;
  own_lane = gl_SubgroupInvocationID / BAND;
  const bool has_queries = band_query < query_count;
  // Of the band's first and last query, what they see first and last.
  const uvec2 lasts = uvec2(position_of_query(band_query), position_of_query(band_query + BAND - 1));
  const uvec2 firsts = uvec2(window_start(lasts.x, window), window_start(lasts.y, window));
  const uint start = max(first_page * PAGE_TOKENS, window_start(position_of_query(0), window) / KEYS * KEYS);
  const uint end = min(end_page * PAGE_TOKENS, position_of_query(QUERIES - 1) + 1);

  load(place_at(first_page), start);
  Place next = place_at(min((start + KEYS) / PAGE_TOKENS, end_page - 1));
  if (has_queries) {
    // Rows without a query have no effect on the others, but they should not cause rescaling.
    query_scale = 0;
    stage_queries();
    meet_subgroup();
    [[unroll]] for (uint i = 0; i < DOWN * DEPTH; ++i) {
      coopMatLoad(queries[i], tile, (band_query + i / DEPTH * M) * PITCH + i % DEPTH * K / 8, PITCH,
                  gl_CooperativeMatrixLayoutRowMajor);
    }
  }
  [[unroll]] for (uint i = 0; i < DOWN * ACROSS; ++i) mixes[i] = Sums(0);

  [[dont_unroll]] for (uint position = start; position < end; position += KEYS) {
    barrier();
    put();
    load(next, position + KEYS);  // Past the end it reads the last page again.
    next = place_at(min((position + 2 * KEYS) / PAGE_TOKENS, end_page - 1));
    barrier();
    if (!has_queries || position > lasts.y || position + KEYS <= firsts.x) continue;
    score();
    weigh(position, position + KEYS - 1 > lasts.x || position < firsts.y);
    mix_values();
  }
  meet_subgroup();
  if (has_queries) finish();
  join_splits(THREADS);
}
