// Attention to one chunk, as two products with f16 panels. The queries of a tile share every load.
#pragma once

#include "plugins/backends/cpu/generic/panels.hpp"

namespace aprhost::cpu::generic {

// Turns scores into exp(score - peak), and writes the peak and their total to `summary`.
template <class V>
void exponentiate(float* scores, size_t length, float* summary) {
  constexpr float kLowest = -__builtin_inff();
  const size_t last = (length - 1) / V::kLanes * V::kLanes;
  Floats<V> peaks = first_lanes<V>(load<V>(scores + last), length - last, kLowest);
  store<V>(scores + last, peaks);
  for (size_t i = 0; i < last; i += V::kLanes) peaks = V::max(peaks, load<V>(scores + i));
  float peak = peaks[0];
  for (size_t i = 1; i < V::kLanes; ++i) peak = peak > peaks[i] ? peak : peaks[i];

  Floats<V> totals = {};
  for (size_t i = 0; i <= last; i += V::kLanes) {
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
  const size_t length = chunk.lengths[query + count - 1];
  const size_t panel_bytes = chunk.head_size * kPanelRows * sizeof(uint16_t);
  for (size_t start = 0; start < length; start += kPagePositions) {
    sum_panels<V, kF16>(
        {.x = chunk.queries + query * chunk.stride,
         .x_stride = chunk.stride,
         .panels = reinterpret_cast<const std::byte*>(chunk.pages[start / kPagePositions]),
         .panel_bytes = panel_bytes,
         .panel_count = (least<V>(length - start, kPagePositions) + kPanelRows - 1) / kPanelRows,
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
                         .accumulates = begin != 0,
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
    const uint32_t* lengths = chunk.lengths + query;
    score<V>(chunk, query, count, scores[0]);
    for (size_t i = 0; i < count; ++i) {
      exponentiate<V>(scores[i], lengths[i], chunk.partials + (query + i + 1) * chunk.stride - 2);
    }
    // A query drops out where its length ends: a share of zero would not hide a NaN in a later position.
    for (size_t i = 0, begin = 0; i < count; begin = lengths[i++]) {
      mix<V>(chunk, query + i, count - i, scores[i], begin, lengths[i]);
    }
  }
}

}  // namespace aprhost::cpu::generic
