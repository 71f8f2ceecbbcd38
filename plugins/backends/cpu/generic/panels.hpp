// Products of float activations with float panels. Each sum runs through the depth in order, so the shape of
// a tile does not affect its result.
#pragma once

#include "plugins/backends/cpu/generic/vectors.hpp"

namespace aprhost::cpu::generic {

template <class V>
constexpr size_t kPanelVectors = kPanelRows / V::kLanes;
template <class V>
constexpr size_t kTileRows = least<V>(6, V::kAccumulators / kPanelVectors<V>);

// out[row][16 * panel + i] (+)= the sum over k < depth of x[row][k] * panels[panel][k][i]
struct PanelSum {
  const float* x;
  size_t x_stride;
  const std::byte* panels;
  size_t panel_bytes;
  size_t panel_count;
  size_t depth;
  float* out;
  size_t out_stride;
  bool accumulates;
  uintptr_t prefetch_bytes;  // How far from each line that is read lies one to prefetch.
  // With kPaced, prefetching only starts that far from the panels. It runs through memory in order, by this
  // many bytes for each line that is read. At less than a line, several calls share the work.
  size_t prefetch_pace;
};

// Vector v of step `k` of the two at `pair`.
template <class V, Form kForm>
[[gnu::always_inline]] inline Floats<V> load_weights(const std::byte* pair, size_t k, size_t v) {
  if constexpr (kForm == kBf16) {
    const auto both = load<V, typename V::Words>(pair + v * sizeof(Floats<V>));
    return reinterpret_cast<Floats<V>>(k == 0 ? both << 16 : both & 0xFFFF0000U);
  }
  const size_t index = k * kPanelRows + v * V::kLanes;
  return kForm == kF16 ? V::load_f16(pair + index * 2) : load<V>(pair + index * 4);
}

template <class V, Form kForm, size_t kRows, size_t kPanels, bool kPaced>
void sum_tile(const PanelSum& s, size_t first_panel) {
  constexpr size_t kVectors = kPanels * kPanelVectors<V>;
  constexpr size_t kPairBytes = kPanelRows * kLayouts[kForm].bits / 4;
  const std::byte* pair = s.panels + first_panel * s.panel_bytes;
  const float* x = s.x;
  uintptr_t paced = reinterpret_cast<uintptr_t>(s.panels) + s.prefetch_bytes +
                    first_panel * s.panel_bytes * s.prefetch_pace / kLineBytes;
  const size_t paced_step = kPanels * kPairBytes / kLineBytes * s.prefetch_pace;
  float* out = s.out + first_panel * kPanelRows;

  Floats<V> sums[kRows * kVectors];
#pragma GCC unroll 32
  for (size_t i = 0; i < kRows * kVectors; ++i) {
    sums[i] =
        s.accumulates ? load<V>(out + i / kVectors * s.out_stride + i % kVectors * V::kLanes) : Floats<V>{};
  }
  const auto step = [&](size_t k) __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (size_t panel = 0; panel < kPanels; ++panel) {
      Floats<V> weights[kPanelVectors<V>];
#pragma GCC unroll 4
      for (size_t v = 0; v < kPanelVectors<V>; ++v) {
        weights[v] = load_weights<V, kForm>(pair + panel * s.panel_bytes, k, v);
      }
      if (k == 0 || kForm == kF32) {
        if constexpr (kPaced) {
          prefetch<V>(nullptr, paced + panel * kPairBytes + k * kLineBytes);
        } else {
          prefetch<V>(pair + panel * s.panel_bytes, k * kLineBytes + s.prefetch_bytes);
        }
      }
#pragma GCC unroll 32
      for (size_t i = 0; i < kRows * kPanelVectors<V>; ++i) {
        const size_t row = i / kPanelVectors<V>;
        const size_t v = i % kPanelVectors<V>;
        Floats<V>& sum = sums[row * kVectors + panel * kPanelVectors<V> + v];
        sum = V::fma(weights[v], V::splat(x[row * s.x_stride + k]), sum);
      }
    }
    // Keeps the compiler from holding this step's loads for the next, in registers that the sums need.
    asm volatile("" : "+r"(pair));
  };
  for (const float* end = x + s.depth / 2 * 2; x != end; x += 2, pair += kPairBytes, paced += paced_step) {
    step(0);
    step(1);
  }
  if (s.depth % 2 != 0) step(0);
#pragma GCC unroll 32
  for (size_t i = 0; i < kRows * kVectors; ++i) {
    store<V>(out + i / kVectors * s.out_stride + i % kVectors * V::kLanes, sums[i]);
  }
}

// For 1 to kTileRows rows. The fewer they are, the more panels are taken at once. One or two rows wait for
// their loads, and are faster unpaced.
template <class V, Form kForm, bool kPaced = false, size_t kRows = kTileRows<V>>
void sum_panels(const PanelSum& s, size_t row_count) {
  if constexpr (kRows > 1) {
    constexpr bool kFewerArePaced = kPaced && kRows > 3;
    if (row_count < kRows) return sum_panels<V, kForm, kFewerArePaced, kRows - 1>(s, row_count);
  }
  constexpr size_t kRoom = V::kAccumulators / (kRows * kPanelVectors<V>);
  size_t panel = 0;
  if constexpr (kRoom >= 4) {
    for (; panel + 4 <= s.panel_count; panel += 4) sum_tile<V, kForm, kRows, 4, kPaced>(s, panel);
  }
  if constexpr (kRoom >= 2) {
    for (; panel + 2 <= s.panel_count; panel += 2) sum_tile<V, kForm, kRows, 2, kPaced>(s, panel);
  }
  for (; panel < s.panel_count; ++panel) sum_tile<V, kForm, kRows, 1, kPaced>(s, panel);
}

template <class V>
void prepare_floats(const float* x, size_t depth, std::byte* input) {
  __builtin_memcpy(input, x, depth * sizeof(float));
  __builtin_memset(input + depth * sizeof(float), 0, -depth % kSliceValues * sizeof(float));
}

// A block is `kBlockDepth` elements of the form deep.
template <class V, Form kForm, size_t kBlockDepth = kSliceValues>
void multiply_floats(const Product& p) {
  constexpr size_t kBlockBytes = kLayouts[kForm].block_bytes * kBlockDepth / kSliceValues;
  constexpr size_t kWide = least<V>(4, V::kAccumulators / (kTileRows<V> * kPanelVectors<V>));
  PanelSum s = {
      .x_stride = p.input_stride / sizeof(float), .panel_bytes = p.panel_bytes, .out_stride = p.out_stride};
  const auto* x = reinterpret_cast<const float*>(p.inputs);
  // One tile of rows streams all the panels. Several take turns at a piece that stays in the first cache.
  const bool streams = p.row_count <= kTileRows<V>;
  const size_t most_blocks = streams ? p.block_count : (20 << 10) / (kBlockBytes * kWide);
  const size_t most_panels = streams ? p.panel_count : kWide;
  const uintptr_t ahead = streams ? 768 : kWide * p.panel_bytes;

  for (size_t block = 0, blocks = 0; block < p.block_count; block += blocks) {
    blocks = even_part<V>(p.block_count - block, most_blocks);
    s.depth = blocks * kBlockDepth;
    s.accumulates = block != 0 || p.continues;
    for (size_t panel = 0; panel < p.panel_count; panel += most_panels) {
      s.panels = p.panels + panel * p.panel_bytes + block * kBlockBytes;
      s.panel_count = least<V>(most_panels, p.panel_count - panel);
      for (size_t row = 0, rows = 0; row < p.row_count; row += rows) {
        rows = even_part<V>(p.row_count - row, kTileRows<V>);
        // Any earlier, the next piece would crowd this one out of the cache.
        s.prefetch_bytes = row + rows == p.row_count ? ahead : 0;
        s.x = x + row * s.x_stride + block * kBlockDepth;
        s.out = p.out + row * p.out_stride + panel * kPanelRows;
        sum_panels<V, kForm>(s, rows);
      }
    }
  }
}

}  // namespace aprhost::cpu::generic
