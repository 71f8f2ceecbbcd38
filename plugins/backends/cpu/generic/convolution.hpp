// The causal convolution over rows, with weights of its own for each column.
#pragma once

#include "plugins/backends/cpu/generic/rows.hpp"

namespace aprhost::cpu::generic {

// kVectors vectors of one row, of which `count` columns are in use.
template <class V, size_t kVectors>
[[gnu::always_inline]] inline void convolve_columns(const Convolution& c, size_t row, size_t column,
                                                    size_t count) {
  Floats<V> sums[kVectors] = {};
  for (size_t tap = 0; tap < c.taps; ++tap) {
    const size_t back = c.taps - 1 - tap;
    const float* x =
        row >= back ? c.x.data + (row - back) * c.x.stride : c.earlier.data + (row + tap) * c.earlier.stride;
#pragma GCC unroll 4
    for (size_t v = 0; v < kVectors; ++v) {
      const size_t i = column + v * V::kLanes;
      Floats<V> weights = {};
      __builtin_memcpy(&weights, c.weights + tap * c.weight_stride + i, count / kVectors * sizeof(float));
      sums[v] = V::fma(weights, load<V>(x + i), sums[v]);
    }
  }
#pragma GCC unroll 4
  for (size_t v = 0; v < kVectors; ++v) {
    store<V>(c.out + row * c.out_stride + column + v * V::kLanes,
             c.has_silu ? activate<V, Activation::kSilu>(sums[v], 0) : sums[v], count / kVectors);
  }
}

template <class V>
void convolve(const Convolution& convolution) {
  constexpr size_t kVectors = 4;
  constexpr size_t kColumns = kVectors * V::kLanes;
  constexpr size_t kAheadRows = 2;
  const Convolution c = convolution;  // No store can change a copy.
  for (size_t row = 0; row < c.row_count; ++row) {
    size_t column = 0;
    for (; column + kColumns <= c.width; column += kColumns) {
      // These columns are too small a part of their rows for the processor to see what comes next.
      for (size_t i = column; i < column + kColumns && row + kAheadRows < c.row_count; i += kPanelRows) {
        prefetch<V>(c.x.data, ((row + kAheadRows) * c.x.stride + i) * sizeof(float));
        prefetch<V>(c.out, ((row + kAheadRows) * c.out_stride + i) * sizeof(float));
      }
      convolve_columns<V, kVectors>(c, row, column, kColumns);
    }
    for (; column < c.width; column += V::kLanes)
      convolve_columns<V, 1>(c, row, column, least<V>(c.width - column, V::kLanes));
  }
}

}  // namespace aprhost::cpu::generic
