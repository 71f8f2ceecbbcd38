// Which queries and pages a workgroup of attention takes, and where its results go. It needs heads.glsl.
//
// A tile is one row, or adjacent rows of one sequence. For each key head its queries are numbered by row, then
// by head, and a workgroup takes QUERIES of them. The pages that they see are cut into as many splits as the
// dispatch is deep, but into none shorter than `least_split_pages`.
#include "activation.glsl"
#include "arrivals.glsl"

layout(constant_id = 3) const uint GROUP = 1;  // The query heads that share a key head.
layout(constant_id = 4) const uint QUERIES = 4;

layout(binding = 1) writeonly buffer Y { float y[]; };
layout(binding = 1) writeonly buffer YQuads { vec4 y_quads[]; };
layout(binding = 5) coherent buffer PartialWords { float partial_words[]; };
layout(binding = 10) readonly buffer Cache16 { uvec4 words[]; } cache16[BANKS];
layout(binding = 10) readonly buffer Cache4 { uint words[]; } cache4[BANKS];

const uint TILE_ROWS = TRAITS >> 8;
const uint TILE_GROUPS = (TILE_ROWS * GROUP + QUERIES - 1) / QUERIES;  // Workgroups for a tile and key head.
const float LOWEST = -1e38;
// A split leaves for each query its result, and then a vector with the peak of its scores and its total share.
const uint PARTIAL_QUADS = HEAD / 4 + 1;

uint key_head;
uint first_row;       // These two are of the tile.
uint first_position;
uint first_query;
uint query_count;
uint table;           // Where the sequence's pages are in the batch.
uint first_page;      // These two are of the split.
uint end_page;
uint split_count;

// Past the workgroup's queries, its last stands in.
uint tile_query(uint query) { return first_query + (QUERIES == 1 ? 0 : min(query, query_count - 1)); }
uint position_of_query(uint query) { return first_position + tile_query(query) / GROUP; }
Head head_of(uint query) {
  return head_at(QUERY, first_row + tile_query(query) / GROUP, key_head * GROUP + tile_query(query) % GROUP);
}
Place place_at(uint page) { return place_of(batch[table + page], bank_pages, key_head, key_head_count); }

// Whether there is any. If not, it finds some that is safe to read, and it has no branch, so that loads which
// follow need not wait for those here. Later tiles see more, so they come first.
bool find_work() {
  const uint tile = gl_NumWorkGroups.y - 1 - gl_WorkGroupID.y;
  first_row = TILE_ROWS == 1 ? tile : batch[tiles_at + tile] - batch[tiles_at];
  const uint tile_queries = GROUP * (TILE_ROWS == 1 ? 1 : batch[tiles_at + tile + 1] - batch[tiles_at + tile]);
  key_head = gl_WorkGroupID.x / TILE_GROUPS;
  const uint own_query = gl_WorkGroupID.x % TILE_GROUPS * QUERIES;
  first_query = min(own_query, tile_queries - 1);
  query_count = min(tile_queries - first_query, QUERIES);

  const uint at = rows_at + first_row * ROW_WORDS;
  first_position = position_of(at);
  table = batch[at + 2] + table_offset;
  const uint window_page = window_start(position_of_query(0), window) / PAGE_TOKENS;
  const uint pages = position_of_query(QUERIES - 1) / PAGE_TOKENS + 1 - window_page;
  const uint split_pages = max((pages + gl_NumWorkGroups.z - 1) / gl_NumWorkGroups.z, least_split_pages);
  split_count = (pages + split_pages - 1) / split_pages;
  first_page = window_page + min(gl_WorkGroupID.z * split_pages, pages - 1);
  end_page = min(first_page + split_pages, window_page + pages);
  return all(lessThan(uvec2(own_query, gl_WorkGroupID.z), uvec2(tile_queries, split_count)));
}

// The same as place_at(first_page). Mostly its page is known before the row's position and table have arrived.
Place first_place() {
  const uint likely = likely_table + first_row * table_pitch + gl_WorkGroupID.z * least_split_pages;
  const uint index = min(likely, batch.length() - 1);
  uint page = batch[index];
  // An index that depends on the first load keeps the compiler from making one load of the two.
  if (index != table + first_page) page = batch[table + first_page + (page & zero)];
  return place_of(page, bank_pages, key_head, key_head_count);
}

// For each of four positions, whether a query at `last` sees it.
bvec4 are_visible(uvec4 positions, uvec4 last) {
  return lessThanEqual(last - positions, min(last, uvec4(window - 1)));  // The ages of later positions wrap.
}

vec4 capped(vec4 scores) {
  if (!HAS_CAP) return scores;
  return vec4(softcap(scores.x, cap), softcap(scores.y, cap), softcap(scores.z, cap), softcap(scores.w, cap));
}

uint partial_at(uint split, uint query) {
  return PARTIALS_AT + ((split_group() * gl_NumWorkGroups.z + split) * QUERIES + query) * PARTIAL_QUADS;
}

void write_final_quad(uint query, uint quad, vec4 results) {
  const uint at = head_of(query).start + 4 * quad;
  if (HEAD_SIZE % 4 == 0) {
    if (4 * quad < HEAD_SIZE) y_quads[at / 4] = results;
    return;
  }
  [[dont_unroll]] for (uint i = 0; i < 4 && 4 * quad + i < HEAD_SIZE; ++i) y[at + i] = results[i];
}

// These three take what this split has found, and ignore queries and elements that do not exist.
void write_quad(uint query, uint quad, vec4 results) {
  if (query >= query_count || quad >= HEAD / 4) return;
  if (split_count == 1) {
    write_final_quad(query, quad, results);
  } else {
    partials[partial_at(gl_WorkGroupID.z, query) + quad] = results;
  }
}

void write(uint query, uint element, float result) {
  if (query >= QUERIES || query >= query_count || element >= HEAD_SIZE) return;
  if (split_count == 1) {
    y[head_of(query).start + element] = result;
  } else {
    partial_words[4 * partial_at(gl_WorkGroupID.z, query) + element] = result;
  }
}

void write_weight(uint query, float peak, float total) {
  if (query < QUERIES && query < query_count && split_count != 1)
    partials[partial_at(gl_WorkGroupID.z, query) + HEAD / 4] = vec4(peak, total, 0, 0);
}

// All invocations call it together, when they have written.
void join_splits(uint thread_count) {
  const uint IN_FLIGHT = 8;
  if (split_count == 1 || !is_last_of(split_count)) return;
  for (uint unit = gl_LocalInvocationIndex; unit < query_count * (HEAD / 4); unit += thread_count) {
    const uint query = unit / (HEAD / 4);
    const uint quad = unit % (HEAD / 4);
    float peak = LOWEST;
    float total = 0;
    vec4 sums = vec4(0);
    for (uint split = 0; split < split_count; split += IN_FLIGHT) {
      vec4 results[IN_FLIGHT];
      vec2 weights[IN_FLIGHT];
      const float earlier = peak;
      [[unroll]] for (uint n = 0; n < IN_FLIGHT; ++n) {
        const uint at = partial_at(min(split + n, split_count - 1), query);
        results[n] = partials[at + quad];
        weights[n] = partials[at + HEAD / 4].xy;
      }
      [[unroll]] for (uint n = 0; n < IN_FLIGHT; ++n) peak = max(peak, weights[n].x);
      sums *= exp(earlier - peak);
      total *= exp(earlier - peak);
      [[unroll]] for (uint n = 0; n < IN_FLIGHT; ++n) {
        const float share = split + n < split_count ? exp(weights[n].x - peak) * weights[n].y : 0;
        sums += share * results[n];
        total += share;
      }
    }
    write_final_quad(query, quad, sums / total);
  }
}
