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

// Prefetches each page's values while it reads the keys.
template <class V, Form kForm>
void score(const Chunk& chunk, size_t query, size_t count, float* scores) {
  const size_t end = chunk.ends[query + count - 1];
  const size_t panel_bytes = chunk.head_size * kPanelRows * kLayouts[kForm].bits / 8;
  for (size_t start = chunk.starts[query] / kPagePositions * kPagePositions; start < end;
       start += kPagePositions) {
    sum_panels<V, kForm>(
        {.x = chunk.queries + query * chunk.stride,
         .x_stride = chunk.stride,
         .panels = chunk.pages[start / kPagePositions],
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
template <class V, Form kForm>
void mix(const Chunk& chunk, size_t query, size_t count, const float* shares, size_t begin, size_t end) {
  constexpr size_t kBytes = kLayouts[kForm].bits / 8;
  while (begin < end) {
    const size_t page = begin / kPagePositions;
    const size_t slot = begin % kPagePositions;
    const size_t depth = least<V>(end - begin, kPagePositions - slot);
    const std::byte* values = chunk.pages[page] + kPagePositions * chunk.head_size * kBytes;
    const bool is_last = query + count == chunk.query_count;
    sum_panels<V, kForm>({.x = shares + begin,
                          .x_stride = kChunkPositions,
                          .panels = values + slot * kPanelRows * kBytes,
                          .panel_bytes = kPagePositions * kPanelRows * kBytes,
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

template <class V, Form kForm>
void attend(const Chunk& chunk) {
  alignas(kLineBytes) float scores[kTileRows<V>][kChunkPositions];
  for (size_t query = 0, count = 0; query < chunk.query_count; query += count) {
    count = even_part<V>(chunk.query_count - query, kTileRows<V>);
    const uint32_t* starts = chunk.starts + query;
    const uint32_t* ends = chunk.ends + query;
    score<V, kForm>(chunk, query, count, scores[0]);
    for (size_t i = 0; i < count; ++i) {
      float* partial = chunk.partials + (query + i) * chunk.stride;
      // It joins a sum that an earlier query has begun.
      if (starts[i] != starts[0]) __builtin_memset(partial, 0, chunk.stride * sizeof(float));
      exponentiate<V>(chunk, query + i, scores[i]);
    }
    // Queries join at their start and drop out at their end: a share of zero would not hide a NaN.
    for (size_t left = 0, joined = 0, begin = starts[0]; left < count;) {
      while (joined < count && starts[joined] <= begin) ++joined;
      const size_t end = joined < count ? least<V>(starts[joined], ends[left]) : ends[left];
      if (joined != left) mix<V, kForm>(chunk, query + left, joined - left, scores[left], begin, end);
      begin = end;
      while (left < joined && ends[left] <= begin) ++left;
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
