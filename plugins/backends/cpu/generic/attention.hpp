// Attention to one chunk, as two products with panels. The queries of a tile share every load.
#pragma once

#include "plugins/backends/cpu/generic/panels.hpp"

namespace aprhost::cpu::generic {

// Turns a query's scores into exp(score - peak), times the scale of each one's value. Writes the peak and the
// total to the query's partials.
template <class V>
void exponentiate(const Chunk& chunk, size_t query, float* scores) {
  constexpr float kLowest = -__builtin_inff();
  const size_t start = chunk.starts[query];
  const size_t end = chunk.ends[query];
  const float cap = chunk.cap;
  const size_t first = start / V::kLanes * V::kLanes;
  const size_t last = (end - 1) / V::kLanes * V::kLanes;
  const auto apply_scales = [&](size_t offset) {
    for (size_t i = first; chunk.scales_at != 0 && i <= last; i += V::kLanes) {
      const std::byte* scales = chunk.pages[i / kPagePositions] + chunk.scales_at;
      store<V>(scores + i,
               load<V>(scores + i) * load<V>(scales + (offset + i % kPagePositions) * sizeof(float)));
    }
  };
  apply_scales(0);
  for (size_t i = first; cap != 0 && i <= last; i += V::kLanes)
    store<V>(scores + i, soft_cap<V>(load<V>(scores + i), cap));
  for (size_t i = first; i < start; ++i) scores[i] = kLowest;
  Floats<V> peaks = first_lanes<V>(load<V>(scores + last), end - last, kLowest);
  store<V>(scores + last, peaks);
  for (size_t i = first; i < last; i += V::kLanes) peaks = V::max(peaks, load<V>(scores + i));
  const float peak = fold_lanes<V>(peaks, [](auto a, auto b) { return a > b ? a : b; });

  Floats<V> totals = {};
  for (size_t i = first; i <= last; i += V::kLanes) {
    const Floats<V> shares = exponential<V>(load<V>(scores + i) - V::splat(peak));
    store<V>(scores + i, shares);
    totals += shares;
  }
  apply_scales(kPagePositions);
  float* summary = chunk.partials + (query + 1) * chunk.stride - 2;
  summary[0] = peak;
  summary[1] = sum_of_lanes<V>(totals);
}

template <class V>
uintptr_t distance(const void* from, const void* to) {
  return reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from);
}

// Some queries of a batch. The tiles take turns at each page, and each prefetches its part of another, so
// that memory is busy all the time.
struct QueryTile {
  size_t query;
  size_t count;
  size_t index;
  size_t pace;    // See PanelSum.
  float* scores;  // [query][kChunkPositions]
};

// `ahead` is how far the panels to prefetch lie from those that are read, or zero.
template <class V, Form kForm>
[[gnu::always_inline]] inline void sum_for_tile(PanelSum&& s, const QueryTile& tile, uintptr_t ahead,
                                                size_t row_count) {
  s.prefetch_bytes = ahead;
  // Pacing costs instructions, and gains nothing for a few queries that have the page to themselves.
  if (ahead == 0 || (tile.pace == kLineBytes && row_count <= 3)) return sum_panels<V, kForm>(s, row_count);
  s.prefetch_bytes += s.panel_count * s.panel_bytes * tile.index * tile.pace / kLineBytes;
  s.prefetch_pace = tile.pace;
  sum_panels<V, kForm, true>(s, row_count);
}

template <class V, Form kForm>
void score(const Chunk& chunk, const QueryTile& tile, size_t page, uintptr_t ahead) {
  const size_t start = page * kPagePositions;
  const size_t end = least<V>(chunk.ends[tile.query + tile.count - 1], start + kPagePositions);
  if (end <= start || chunk.starts[tile.query] >= end) return;
  sum_for_tile<V, kForm>({.x = chunk.queries + tile.query * chunk.stride,
                          .x_stride = chunk.stride,
                          .panels = chunk.pages[page],
                          .panel_bytes = chunk.head_size * kPanelRows * kLayouts[kForm].bits / 8,
                          .panel_count = (end - start + kPanelRows - 1) / kPanelRows,
                          .depth = chunk.head_size,
                          .out = tile.scores + start,
                          .out_stride = kChunkPositions},
                         tile, ahead, tile.count);
}

// Adds a page's values to the mixes. Queries join at their start and drop out at their end: a share of zero
// would not hide a NaN.
template <class V, Form kForm>
void mix(const Chunk& chunk, const QueryTile& tile, size_t page, const std::byte* values, uintptr_t ahead) {
  constexpr size_t kLine = kPanelRows * kLayouts[kForm].bits / 8;
  const uint32_t* starts = chunk.starts + tile.query;
  const uint32_t* ends = chunk.ends + tile.query;
  const size_t page_end = (page + 1) * kPagePositions;
  for (size_t left = 0, joined = 0, begin = page * kPagePositions, end = 0; begin < page_end; begin = end) {
    while (joined < tile.count && starts[joined] <= begin) ++joined;
    while (left < joined && ends[left] <= begin) ++left;
    end = joined < tile.count ? least<V>(starts[joined], page_end) : page_end;
    if (left == joined) continue;
    end = least<V>(end, ends[left]);
    sum_for_tile<V, kForm>({.x = tile.scores + left * kChunkPositions + begin,
                            .x_stride = kChunkPositions,
                            .panels = values + begin % kPagePositions * kLine,
                            .panel_bytes = kPagePositions * kLine,
                            .panel_count = chunk.stride / kPanelRows - 1,
                            .depth = end - begin,
                            .out = chunk.partials + (tile.query + left) * chunk.stride,
                            .out_stride = chunk.stride,
                            .accumulates = begin != starts[left]},
                           tile, ahead, joined - left);
  }
}

// The first batch prefetches the values while it reads the keys, and the last the next chunk's keys.
template <class V, Form kForm>
void attend(const Chunk& chunk) {
  constexpr size_t kBatchTiles = 8;
  alignas(kLineBytes) float scores[kBatchTiles * kTileRows<V>][kChunkPositions];
  const size_t key_bytes = kPagePositions * chunk.head_size * kLayouts[kForm].bits / 8;
  // With small heads, the scores of a whole batch would take more of the first cache than its turns save.
  const size_t most_tiles = least<V>(kBatchTiles, key_bytes > (8 << 10) ? key_bytes / (4 << 10) : 2);
  for (size_t first = 0, end = 0; first < chunk.query_count; first = end) {
    end += even_part<V>(chunk.query_count - first, most_tiles * kTileRows<V>);
    const size_t tile_count = (end - first + kTileRows<V> - 1) / kTileRows<V>;
    const size_t pace = (kLineBytes + tile_count - 1) / tile_count;
    QueryTile tiles[kBatchTiles];
    for (size_t i = 0, query = first; i < tile_count; query += tiles[i++].count)
      tiles[i] = {query, even_part<V>(end - query, kTileRows<V>), i, pace, scores[query - first]};
    const size_t first_page = chunk.starts[first] / kPagePositions;
    const size_t last_page = (chunk.ends[end - 1] - 1) / kPagePositions;

    for (size_t page = first_page; page <= last_page; ++page) {
      for (size_t i = 0; i < tile_count; ++i)
        score<V, kForm>(chunk, tiles[i], page, first == 0 ? key_bytes : 0);
    }
    for (size_t query = first; query < end; ++query) {
      // It may join a sum that an earlier query has begun.
      if (chunk.starts[query] != chunk.starts[first])
        __builtin_memset(chunk.partials + query * chunk.stride, 0, chunk.stride * sizeof(float));
      exponentiate<V>(chunk, query, scores[query - first]);
    }
    for (size_t page = first_page; page <= last_page; ++page) {
      const std::byte* values = chunk.pages[page] + key_bytes;
      const uintptr_t ahead = end == chunk.query_count ? distance<V>(values, chunk.next_pages[page]) : 0;
      for (size_t i = 0; i < tile_count; ++i) mix<V, kForm>(chunk, tiles[i], page, values, ahead);
    }
  }
}

template <class V>
void merge(const float* partials, size_t query_count, size_t stride, float* merged) {
  const size_t peak = stride - 2;
  const size_t total = stride - 1;
  for (size_t query = 0; query < query_count; ++query, partials += stride, merged += stride) {
    const Floats<V> old_peak = V::splat(merged[peak]);
    const Floats<V> new_peak = V::splat(partials[peak]);
    const Floats<V> both = V::max(old_peak, new_peak);
    const Floats<V> old_gain = exponential<V>(old_peak - both);
    const Floats<V> new_gain = exponential<V>(new_peak - both);
    for (size_t i = 0; i < stride - kPanelRows; i += V::kLanes)
      store<V>(merged + i, V::fma(load<V>(partials + i), new_gain, load<V>(merged + i) * old_gain));
    merged[peak] = both[0];
    merged[total] = merged[total] * old_gain[0] + partials[total] * new_gain[0];
  }
}

}  // namespace aprhost::cpu::generic
