// The gated delta rule. The columns of a state do not affect each other, so a few of them go through many
// rows while they stay in the first cache. One pass over them applies a row and recalls the next row's key.
#pragma once

#include "plugins/backends/cpu/generic/rows.hpp"

namespace aprhost::cpu::generic {

// What normalizes a row's query and key.
struct DeltaGains {
  float q;
  float k;
};

// Some columns of a strip. A sum over the keys is that of the even ones plus that of the odd ones, so that
// even one vector has enough independent work.
template <class V, size_t kVectors>
class DeltaColumns {
 public:
  DeltaColumns(const DeltaStrip& strip, size_t column) : s_(strip), column_(column) {}

  void advance(size_t first_row, size_t row_count, const DeltaGains* gains) {
    recall(first_row);
    for (size_t i = 0; i + 1 < row_count; ++i) {
      if (i + 2 < row_count) prefetch_row(first_row + i + 2);
      apply<true>(first_row + i, gains[i]);
    }
    apply<false>(first_row + row_count - 1, gains[row_count - 1]);
  }

 private:
  using Sums = Floats<V>[2][kVectors];

  size_t offset(size_t v) const {
    const size_t column = column_ + v * V::kLanes;
    return column / kPanelRows * s_.key_size * kPanelRows + column % kPanelRows;
  }
  const float* state_before(size_t row) const { return row == 0 ? s_.before : s_.after; }

  template <class Step>
  [[gnu::always_inline]] void for_each_key(Step step) const {
    const size_t key_size = s_.key_size;
    size_t i = 0;
    for (; i + 2 <= key_size; i += 2) {
      step(i, 0);
      step(i + 1, 1);
    }
    if (i < key_size) step(i, 0);
  }

  // A head is too small a part of its row for the processor to see what comes next.
  [[gnu::always_inline]] void prefetch_row(size_t row) const {
    for (size_t i = 0; i < s_.key_size; i += kPanelRows) {
      __builtin_prefetch(s_.q.data + row * s_.q.stride + i);
      __builtin_prefetch(s_.k.data + row * s_.k.stride + i);
    }
    for (size_t i = column_; i < column_ + kVectors * V::kLanes; i += kPanelRows) {
      __builtin_prefetch(s_.v.data + row * s_.v.stride + i);
      __builtin_prefetch(s_.out + row * s_.out_stride + i);
    }
  }

  void recall(size_t row) {
    const float* k = s_.k.data + row * s_.k.stride;
    const float* before = state_before(row) + offset(0);
    const size_t apart = offset(1) - offset(0);
    Sums sums = {};
    for_each_key([&](size_t i, size_t half) __attribute__((always_inline)) {
#pragma GCC unroll 2
      for (size_t v = 0; v < kVectors; ++v)
        sums[half][v] = V::fma(load<V>(before + i * kPanelRows + v * apart), V::splat(k[i]), sums[half][v]);
    });
#pragma GCC unroll 2
    for (size_t v = 0; v < kVectors; ++v) recalled_[v] = sums[0][v] + sums[1][v];
  }

  // The last row prefetches the columns that follow instead of recalling.
  template <bool kRecalls>
  void apply(size_t row, DeltaGains gains) {
    const float* q = s_.q.data + row * s_.q.stride;
    const float* k = s_.k.data + row * s_.k.stride;
    const float* next_k = kRecalls ? k + s_.k.stride : nullptr;
    const float* before = state_before(row) + offset(0);
    float* after = s_.after + offset(0);
    const size_t apart = offset(1) - offset(0);
    constexpr size_t kPanels = (kVectors * V::kLanes + kPanelRows - 1) / kPanelRows;
    const float* following = s_.before + offset(0);
    const size_t following_bytes = kPanels * s_.key_size * kLineBytes;
    const Floats<V> decay = V::splat(s_.gates[row].decay);
    Floats<V> changes[kVectors];
#pragma GCC unroll 2
    for (size_t v = 0; v < kVectors; ++v) {
      const Floats<V> value = load<V>(s_.v.data + row * s_.v.stride + column_ + v * V::kLanes);
      changes[v] = (value - recalled_[v] * gains.k * decay) * (s_.gates[row].strength * gains.k);
    }
    Sums results = {};
    Sums recalled = {};
    for_each_key([&](size_t i, size_t half) __attribute__((always_inline)) {
      Floats<V> elements[kVectors];
      const Floats<V> key = V::splat(k[i]);
      const Floats<V> query = V::splat(q[i]);
#pragma GCC unroll 2
      for (size_t v = 0; v < kVectors; ++v) {
        elements[v] = V::fma(key, changes[v], load<V>(before + i * kPanelRows + v * apart) * decay);
        results[half][v] = V::fma(query, elements[v], results[half][v]);
        if constexpr (kRecalls) {
          recalled[half][v] = V::fma(elements[v], V::splat(next_k[i]), recalled[half][v]);
        } else if (v < kPanels) {
          prefetch<V>(following, following_bytes + (i * kPanels + v) * kLineBytes);
        }
      }
#pragma GCC unroll 2
      for (size_t v = 0; v < kVectors; ++v) store<V>(after + i * kPanelRows + v * apart, elements[v]);
    });
#pragma GCC unroll 2
    for (size_t v = 0; v < kVectors; ++v) {
      const size_t column = column_ + v * V::kLanes;
      recalled_[v] = recalled[0][v] + recalled[1][v];
      store<V>(s_.out + row * s_.out_stride + column, (results[0][v] + results[1][v]) * gains.q,
               s_.width - column);
    }
  }

  const DeltaStrip& s_;
  size_t column_;
  Floats<V> recalled_[kVectors];  // The state times the key of the row that is next.
};

template <class V>
void advance(const DeltaStrip& s) {
  // Their queries and keys stay in the second cache.
  constexpr size_t kRows = 128;
  constexpr size_t kAheadRows = 4;
  const auto gain = [&](Operand x, size_t row) {
    for (size_t i = 0; i < s.key_size && row + kAheadRows < s.row_count; i += kPanelRows)
      __builtin_prefetch(x.data + (row + kAheadRows) * x.stride + i);
    const double mean = mean_square<V>(x.data + row * x.stride, s.key_size, Floats<V>{});
    return static_cast<float>(1 / __builtin_sqrt(mean * s.key_size + s.epsilon));
  };
  for (size_t first = 0; first < s.row_count; first += kRows) {
    const size_t count = least<V>(s.row_count - first, kRows);
    DeltaGains gains[kRows];
    for (size_t i = 0; i < count; ++i) gains[i] = {gain(s.q, first + i) * s.scale, gain(s.k, first + i)};
    size_t column = 0;
    for (; column + V::kLanes < s.width; column += 2 * V::kLanes)
      DeltaColumns<V, 2>(s, column).advance(first, count, gains);
    if (column < s.width) DeltaColumns<V, 1>(s, column).advance(first, count, gains);
  }
}

}  // namespace aprhost::cpu::generic
