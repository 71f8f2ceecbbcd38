// Products of rows with a matrix, both rounded to 16-bit integers. Beyond vectors.hpp, the class V has:
//
//   Words dot_pairs(Words sums, Words a, Words b)     adds the products of each lane's two signed halves
//
// A row is scaled to the Euclidean length kRowLength, and a column to at most kColumnLength. So by the
// Cauchy-Schwarz inequality no sum leaves 32 bits. A pair is elements i and i + kLanes of the depth, which
// needs no shuffle across lanes.
//
// Where adding has pipes of its own, V may also have this, for Winograd's inner product:
//
//   Words dot_crossed(Words sums, Words a1, Words a2, Words b1, Words b2)
//
// It is dot_pairs(sums, a1 + b2, a2 + b1), which adds a1 b1 + a2 b2 with one multiplication. The sums start
// at minus what else it adds: a1 a2, once for the row, and b1 b2, once for the column. Two of every three
// pairs go that way, which keeps all pipes busy. The halves must not overflow, so an element has 15 bits.
#pragma once

#include "plugins/backends/cpu/generic/panels.hpp"

namespace aprhost::cpu::generic {

// These leave room for rounding to make a vector longer.
constexpr float kRowLength = 32700;
constexpr float kColumnLength = 65000;
// Stands in for a smaller sum of squares, which may have lost its terms to underflow.
constexpr float kLeastSquares = 0x1p-120F;

template <class V>
using Words = typename V::Words;

template <class V>
constexpr bool kCrosses = requires {
  &V::dot_crossed;
};
template <class V>
constexpr float kLargestInteger = kCrosses<V> ? INT16_MAX / 2 : INT16_MAX;

constexpr size_t kMostIntegerDepth = 512;

// A tile of rows. With a fixed stride, one register addresses them all.
template <class V>
struct IntegerRows {
  static constexpr size_t kCount = kCrosses<V> ? 8 : kTileRows<V>;
  static constexpr size_t kStride = kMostIntegerDepth / 2 + kPanelRows;

  alignas(kLineBytes) uint32_t pairs[kCount * kStride];
  uint32_t starts[kCount];  // Of each row's sums, for dot_crossed.
};

struct IntegerMatrix {
  uint32_t* pairs;    // [panel][pair][16 columns]
  float* units;       // What 1 stands for in each column.
  uint32_t* starts;   // Of each column's sums, for dot_crossed.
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

// Adding this rounds to an integer, and leaves that in the low bits.
constexpr float kRounder = 0x1.8p23F;

// Both have had kRounder added.
template <class V>
[[gnu::always_inline]] inline void store_pairs(uint32_t* to, Floats<V> low, Floats<V> high) {
  const Words<V> pairs = (reinterpret_cast<Words<V>>(low) & 0xFFFFU) | reinterpret_cast<Words<V>>(high) << 16;
  __builtin_memcpy(to, &pairs, sizeof pairs);
}

template <class V>
class RowSize {
 public:
  [[gnu::always_inline]] void add(Floats<V> x) {
    squares_ = V::fma(x, x, squares_);
    if constexpr (kCrosses<V>) peaks_ = V::max(peaks_, magnitude<V>(x));
  }
  // It is finite only if all of the row is.
  [[gnu::always_inline]] float length() const {
    return __builtin_sqrtf(sum_of_lanes<V>(squares_) + kLeastSquares);
  }
  // What 1 is to stand for.
  [[gnu::always_inline]] float unit() const {
    const float by_length = length() * (1 / kRowLength);
    if constexpr (!kCrosses<V>) return by_length;
    const float by_peak = largest_lane<V>(peaks_) * (1 / (kLargestInteger<V> - 1));
    return by_peak > by_length ? by_peak : by_length;
  }

 private:
  Floats<V> squares_ = {};
  Floats<V> peaks_ = {};
};

// `dither`, unless null, has a number within a half of zero to add to each element.
template <class V>
[[gnu::always_inline]] inline void round_row(const float* x, float unit, const float* dither,
                                             size_t pair_count, uint32_t* out) {
  const Floats<V> gain = V::splat(1 / unit);
  const auto rounded = [&](size_t i) __attribute__((always_inline)) {
    if (dither == nullptr) return V::fma(load<V>(x + i), gain, V::splat(kRounder));
    return V::fma(load<V>(x + i), gain, load<V>(dither + i)) + kRounder;
  };
  for (size_t i = 0; i < pair_count; i += V::kLanes)
    store_pairs<V>(out + i, rounded(2 * i), rounded(2 * i + V::kLanes));
}

// Rounds kLanes columns, which `x` holds as [depth][kLanes], and returns their lengths. A unit is finite only
// if all of its column is.
template <class V>
Floats<V> round_columns(const float* x, size_t column, const IntegerMatrix& matrix) {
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
  const Floats<V> units = V::max(peak * (1 / kLargestInteger<V>), lengths * (1 / kColumnLength));
  store<V>(matrix.units + column, units);

  const Floats<V> gain = 1 / units;
  uint32_t* out = matrix.pairs + column / kPanelRows * pair_count * kPanelRows + column % kPanelRows;
  for (size_t first = 0; first < pair_count; first += V::kLanes) {
    for (size_t i = 0; i < V::kLanes; ++i) {
      const float* low = x + (2 * first + i) * V::kLanes;
      store_pairs<V>(out + (first + i) * kPanelRows, V::fma(load<V>(low), gain, V::splat(kRounder)),
                     V::fma(load<V>(low + V::kLanes * V::kLanes), gain, V::splat(kRounder)));
    }
  }
  if constexpr (kCrosses<V>) {
    Words<V> extra = {};
    for (size_t i = 0; i + 3 <= pair_count; i += 3)
      extra += V::dot_pairs(Words<V>{}, load<V, Words<V>>(out + i * kPanelRows),
                            load<V, Words<V>>(out + (i + 1) * kPanelRows));
    store<V>(reinterpret_cast<float*>(matrix.starts + column), reinterpret_cast<Floats<V>>(-extra));
  }
  return lengths;
}

template <class V>
void start_rows(IntegerRows<V>& rows, uint32_t pair_count) {
  static constexpr uint32_t kIndexes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  static constexpr uint32_t kPhases[18] = {0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2};
  Words<V> extras[IntegerRows<V>::kCount] = {};
  for (uint32_t i = 0; i < pair_count; i += V::kLanes) {
    const auto is_first = reinterpret_cast<Words<V>>((load<V, Words<V>>(kPhases + i % 3) == 0) &
                                                     (load<V, Words<V>>(kIndexes) + (i + 3) <= pair_count));
#pragma GCC unroll 8
    for (size_t row = 0; row < IntegerRows<V>::kCount; ++row) {
      const uint32_t* pairs = rows.pairs + row * IntegerRows<V>::kStride + i;
      extras[row] =
          V::dot_pairs(extras[row], load<V, Words<V>>(pairs) & is_first, load<V, Words<V>>(pairs + 1));
    }
  }
#pragma GCC unroll 8
  for (size_t row = 0; row < IntegerRows<V>::kCount; ++row)
    rows.starts[row] = V::sum(reinterpret_cast<typename V::Ints>(-extras[row]));
}

template <class V, size_t kPanels>
void multiply_integer_tile(const IntegerRows<V>& tile, const IntegerMatrix& matrix, size_t panel, float* out,
                           size_t out_stride) {
  constexpr size_t kVectors = kPanels * kPanelVectors<V>;
  constexpr size_t kSums = IntegerRows<V>::kCount * kVectors;
  const size_t pair_count = matrix.pair_count;
  const uint32_t* line = matrix.pairs + panel * pair_count * kPanelRows;
  const uint32_t* rows = tile.pairs;
  const uint32_t* end = rows + pair_count;
  // The factors of sum i, some pairs on.
  const auto a = [&](size_t i, size_t pair) __attribute__((always_inline)) {
    return Words<V>{} + rows[i / kVectors * IntegerRows<V>::kStride + pair];
  };
  const auto b = [&](size_t i, size_t pair) __attribute__((always_inline)) {
    const size_t column = i % kVectors * V::kLanes;
    return load<V, Words<V>>(line + (column / kPanelRows * pair_count + pair) * kPanelRows +
                             column % kPanelRows);
  };

  Words<V> sums[kSums];
#pragma GCC unroll 32
  for (size_t i = 0; i < kSums; ++i) {
    sums[i] = Words<V>{};
    if constexpr (kCrosses<V>)
      sums[i] = load<V, Words<V>>(matrix.starts + panel * kPanelRows + i % kVectors * V::kLanes) +
                tile.starts[i / kVectors];
  }
  if constexpr (kCrosses<V>) {
    for (; end - rows >= 3; rows += 3, line += 3 * kPanelRows) {
#pragma GCC unroll 32
      for (size_t i = 0; i < kSums; ++i)
        sums[i] = V::dot_crossed(sums[i], a(i, 0), a(i, 1), b(i, 0), b(i, 1));
#pragma GCC unroll 32
      for (size_t i = 0; i < kSums; ++i) sums[i] = V::dot_pairs(sums[i], b(i, 2), a(i, 2));
    }
  }
  for (; rows != end; ++rows, line += kPanelRows) {
#pragma GCC unroll 32
    for (size_t i = 0; i < kSums; ++i) sums[i] = V::dot_pairs(sums[i], b(i, 0), a(i, 0));
  }

  const float* units = matrix.units + panel * kPanelRows;
  out += panel * kPanelRows;
#pragma GCC unroll 32
  for (size_t i = 0; i < kSums; ++i) {
    using Ints = decltype(sums[i] == 0);
    const size_t column = i % kVectors * V::kLanes;
    store<V>(out + i / kVectors * out_stride + column,
             __builtin_convertvector(reinterpret_cast<Ints>(sums[i]), Floats<V>) * load<V>(units + column));
  }
}

template <class V, size_t kPanels>
void multiply_integer_panels(const IntegerRows<V>& rows, const IntegerMatrix& matrix, size_t panel,
                             float* out, size_t out_stride) {
  for (; panel + kPanels <= matrix.panel_count; panel += kPanels)
    multiply_integer_tile<V, kPanels>(rows, matrix, panel, out, out_stride);
  if constexpr (kPanels > 1) multiply_integer_panels<V, kPanels / 2>(rows, matrix, panel, out, out_stride);
}

// out[row][column] = the product, in the row's unit, for all rows of the tile.
template <class V>
void multiply_integers(IntegerRows<V>& rows, const IntegerMatrix& matrix, float* out, size_t out_stride) {
  if constexpr (kCrosses<V>) start_rows<V>(rows, matrix.pair_count);
  constexpr size_t kPanels = kCrosses<V> ? 2 : V::kAccumulators / (kTileRows<V> * kPanelVectors<V>);
  multiply_integer_panels<V, kPanels>(rows, matrix, 0, out, out_stride);
}

}  // namespace aprhost::cpu::generic
