// Attention to one chunk, as two products with f16 panels. The queries of a tile share every load.
#pragma once

#include "plugins/backends/cpu/generic/panels.hpp"

namespace aprhost::cpu::generic {

// Turns the scores from `start` to `end` into exp(score - peak), and writes the peak and their total to
// `summary`.
template <class V>
void exponentiate(float* scores, size_t start, size_t end, float cap, float* summary) {
  constexpr float kLowest = -__builtin_inff();
  const size_t first = start / V::kLanes * V::kLanes;
  const size_t last = (end - 1) / V::kLanes * V::kLanes;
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
  summary[0] = peak;
  summary[1] = sum_of_lanes<V>(totals);
}

template <class V>
uintptr_t distance(const void* from, const void* to) {
  return reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from);
}

// Prefetches each page's values while it reads the keys.
template <class V>
void score(const Chunk& chunk, size_t query, size_t count, float* scores) {
  const size_t end = chunk.ends[query + count - 1];
  const size_t panel_bytes = chunk.head_size * kPanelRows * sizeof(uint16_t);
  for (size_t start = chunk.starts[query] / kPagePositions * kPagePositions; start < end;
       start += kPagePositions) {
    sum_panels<V, kF16>({.x = chunk.queries + query * chunk.stride,
                         .x_stride = chunk.stride,
                         .panels = reinterpret_cast<const std::byte*>(chunk.pages[start / kPagePositions]),
                         .panel_bytes = panel_bytes,
                         .panel_count = (least<V>(end - start, kPagePositions) + kPanelRows - 1) / kPanelRows,
                         .depth = chunk.head_size,
                         .out = scores + start,
                         .out_stride = kChunkPositions,
                         .prefetch_bytes = query == 0 ? kPagePositions / kPanelRows * panel_bytes : 0},
                        count);
  }
}

// Adds the values from position `begin` to `end` to the mixes. Prefetches the next chunk's keys.
template <class V>
void mix(const Chunk& chunk, size_t query, size_t count, const float* shares, size_t begin, size_t end) {
  while (begin < end) {
    const size_t page = begin / kPagePositions;
    const size_t slot = begin % kPagePositions;
    const size_t depth = least<V>(end - begin, kPagePositions - slot);
    const uint16_t* values = chunk.pages[page] + kPagePositions * chunk.head_size;
    const bool is_last = query + count == chunk.query_count;
    sum_panels<V, kF16>({.x = shares + begin,
                         .x_stride = kChunkPositions,
                         .panels = reinterpret_cast<const std::byte*>(values + slot * kPanelRows),
                         .panel_bytes = kPagePositions * kPanelRows * sizeof(uint16_t),
                         .panel_count = chunk.stride / kPanelRows - 1,
                         .depth = depth,
                         .out = chunk.partials + query * chunk.stride,
                         .out_stride = chunk.stride,
                         .accumulates = begin != chunk.starts[query],
                         .prefetch_bytes = is_last ? distance<V>(values, chunk.next_pages[page]) : 0},
                        count);
    begin += depth;
  }
}

template <class V>
void attend(const Chunk& chunk) {
  alignas(kLineBytes) float scores[kTileRows<V>][kChunkPositions];
  for (size_t query = 0, count = 0; query < chunk.query_count; query += count) {
    count = even_part<V>(chunk.query_count - query, kTileRows<V>);
    const uint32_t* starts = chunk.starts + query;
    const uint32_t* ends = chunk.ends + query;
    score<V>(chunk, query, count, scores[0]);
    for (size_t i = 0; i < count; ++i) {
      float* partial = chunk.partials + (query + i) * chunk.stride;
      // It joins a sum that an earlier query has begun.
      if (starts[i] != starts[0]) __builtin_memset(partial, 0, chunk.stride * sizeof(float));
      exponentiate<V>(scores[i], starts[i], ends[i], chunk.cap, partial + chunk.stride - 2);
    }
    // Queries join at their start and drop out at their end: a share of zero would not hide a NaN.
    for (size_t left = 0, joined = 0, begin = starts[0]; left < count;) {
      while (joined < count && starts[joined] <= begin) ++joined;
      const size_t end = joined < count ? least<V>(starts[joined], ends[left]) : ends[left];
      if (joined != left) mix<V>(chunk, query + left, joined - left, scores[left], begin, end);
      begin = end;
      while (left < joined && ends[left] <= begin) ++left;
    }
  }
}

}  // namespace aprhost::cpu::generic
