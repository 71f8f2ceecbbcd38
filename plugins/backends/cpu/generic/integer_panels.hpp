// Products of rows with a matrix, both rounded to 16-bit integers. Beyond vectors.hpp, the class V has:
//
//   Words dot_pairs(Words sums, Words a, Words b)     adds the products of each lane's two signed halves
//
// A row is scaled to the Euclidean length kRowLength, and a column to at most kColumnLength. So by the
// Cauchy-Schwarz inequality no sum leaves 32 bits. A pair is elements i and i + kLanes of the depth, which
// needs no shuffle across lanes.
#pragma once

#include "plugins/backends/cpu/generic/panels.hpp"

namespace aprhost::cpu::generic {

// These leave room for rounding to make a vector longer.
constexpr float kRowLength = 32700;
constexpr float kColumnLength = 65000;
// The root mean square of what rounding adds to a sum: that of one element, 12^-1/2, times the other's
// length.
constexpr float kSumNoise = 21000;
// Stands in for a smaller sum of squares, which may have lost its terms to underflow.
constexpr float kLeastSquares = 0x1p-120F;

template <class V>
using Words = typename V::Words;

struct IntegerMatrix {
  uint32_t* pairs;    // [panel][pair][16 columns]
  float* units;       // What 1 stands for in each column.
  size_t pair_count;  // A multiple of 16.
  size_t panel_count;
};

template <class V>
[[gnu::always_inline]] inline Floats<V> magnitude(Floats<V> x) {
  return reinterpret_cast<Floats<V>>(reinterpret_cast<Words<V>>(x) & 0x7FFFFFFFU);
}

template <class V>
[[gnu::always_inline]] inline float largest_lane(Floats<V> x) {
  return fold_lanes<V>(x, [](auto a, auto b) { return a > b ? a : b; });
}

template <class V>
[[gnu::always_inline]] inline void store_pairs(uint32_t* to, Floats<V> low, Floats<V> high, Floats<V> gain) {
  // Adding this rounds to an integer, and leaves that in the low bits.
  const Floats<V> rounder = V::splat(0x1.8p23F);
  const Words<V> pairs = (reinterpret_cast<Words<V>>(V::fma(low, gain, rounder)) & 0xFFFFU) |
                         reinterpret_cast<Words<V>>(V::fma(high, gain, rounder)) << 16;
  __builtin_memcpy(to, &pairs, sizeof pairs);
}

// What 1 stands for in a row whose squares have this sum.
template <class V>
[[gnu::always_inline]] inline float row_unit(Floats<V> squares) {
  return __builtin_sqrtf(sum_of_lanes<V>(squares) + kLeastSquares) * (1 / kRowLength);
}

template <class V>
[[gnu::always_inline]] inline void round_row(const float* x, float unit, size_t pair_count, uint32_t* out) {
  const Floats<V> gain = V::splat(1 / unit);
  for (size_t i = 0; i < pair_count; i += V::kLanes)
    store_pairs<V>(out + i, load<V>(x + 2 * i), load<V>(x + 2 * i + V::kLanes), gain);
}

// Rounds kLanes columns, which `x` holds as [depth][kLanes]. A unit is finite only if all of its column is.
template <class V>
void round_columns(const float* x, size_t column, const IntegerMatrix& matrix) {
  const size_t pair_count = matrix.pair_count;
  Floats<V> squares[4] = {V::splat(kLeastSquares)};
  Floats<V> peaks[4] = {};
  for (size_t i = 0; i < 2 * pair_count; i += 4) {
#pragma GCC unroll 4
    for (size_t j = 0; j < 4; ++j) {
      const Floats<V> line = load<V>(x + (i + j) * V::kLanes);
      squares[j] = V::fma(line, line, squares[j]);
      peaks[j] = V::max(peaks[j], magnitude<V>(line));
    }
  }
  Floats<V> lengths = (squares[0] + squares[1]) + (squares[2] + squares[3]);
  for (size_t i = 0; i < V::kLanes; ++i) lengths[i] = __builtin_sqrtf(lengths[i]);
  const Floats<V> peak = V::max(V::max(peaks[0], peaks[1]), V::max(peaks[2], peaks[3]));
  const Floats<V> units = V::max(peak * (1.0F / INT16_MAX), lengths * (1 / kColumnLength));
  store<V>(matrix.units + column, units);

  const Floats<V> gain = 1 / units;
  uint32_t* out = matrix.pairs + column / kPanelRows * pair_count * kPanelRows + column % kPanelRows;
  for (size_t first = 0; first < pair_count; first += V::kLanes) {
    for (size_t i = 0; i < V::kLanes; ++i) {
      const float* low = x + (2 * first + i) * V::kLanes;
      store_pairs<V>(out + (first + i) * kPanelRows, load<V>(low), load<V>(low + V::kLanes * V::kLanes),
                     gain);
    }
  }
}

// `rows` is [kTileRows][pair_count].
template <class V, size_t kPanels>
void multiply_integer_tile(const uint32_t* rows, const IntegerMatrix& matrix, size_t panel, float* out,
                           size_t out_stride) {
  constexpr size_t kVectors = kPanels * kPanelVectors<V>;
  const size_t pair_count = matrix.pair_count;
  const uint32_t* line = matrix.pairs + panel * pair_count * kPanelRows;
  Words<V> sums[kTileRows<V> * kVectors];
#pragma GCC unroll 32
  for (size_t i = 0; i < kTileRows<V> * kVectors; ++i) sums[i] = Words<V>{};
  const uint32_t* end = rows + pair_count;
  do {
    Words<V> columns[kVectors];
#pragma GCC unroll 4
    for (size_t v = 0; v < kVectors; ++v) {
      columns[v] = load<V, Words<V>>(line + v / kPanelVectors<V> * pair_count * kPanelRows +
                                     v % kPanelVectors<V> * V::kLanes);
    }
#pragma GCC unroll 32
    for (size_t i = 0; i < kTileRows<V> * kVectors; ++i)
      sums[i] = V::dot_pairs(sums[i], columns[i % kVectors], Words<V>{} + rows[i / kVectors * pair_count]);
    line += kPanelRows;
  } while (++rows != end);

  const float* units = matrix.units + panel * kPanelRows;
  out += panel * kPanelRows;
#pragma GCC unroll 32
  for (size_t i = 0; i < kTileRows<V> * kVectors; ++i) {
    using Ints = decltype(sums[i] == 0);
    const size_t column = i % kVectors * V::kLanes;
    store<V>(out + i / kVectors * out_stride + column,
             __builtin_convertvector(reinterpret_cast<Ints>(sums[i]), Floats<V>) * load<V>(units + column));
  }
}

// out[row][column] = the product, in the row's unit, for a whole tile of rows.
template <class V, size_t kPanels = V::kAccumulators / (kTileRows<V> * kPanelVectors<V>)>
void multiply_integers(const uint32_t* rows, const IntegerMatrix& matrix, float* out, size_t out_stride,
                       size_t panel = 0) {
  for (; panel + kPanels <= matrix.panel_count; panel += kPanels)
    multiply_integer_tile<V, kPanels>(rows, matrix, panel, out, out_stride);
  if constexpr (kPanels > 1) multiply_integers<V, kPanels / 2>(rows, matrix, out, out_stride, panel);
}

}  // namespace aprhost::cpu::generic
