// The inner loop. The integer sums are exact and the float operations on them are the same in every tile, so
// all tiles agree.
#pragma once

#include "plugins/backends/cpu/dot/weights.hpp"

namespace aprhost::cpu::dot {

template <class V>
[[gnu::always_inline]] inline Floats<V> to_floats(Ints<V> sums) {
  if constexpr (kOrigin<V> == 0) return __builtin_convertvector(sums, Floats<V>);
  return reinterpret_cast<Floats<V>>(sums) - __builtin_bit_cast(float, kOrigin<V>);
}

// One vector of the integer sums of a group. In place of `dot`, V may have a class `Run` like this one.
template <class V>
struct PlainRun {
  [[gnu::always_inline]] void start(int32_t sum) { sums = Ints<V>{} + sum; }
  [[gnu::always_inline]] void add(Words<V> weights, const int8_t* x, size_t quad) {
    sums = V::dot(sums, weights, x, quad);
  }
  [[gnu::always_inline]] Floats<V> total() const { return to_floats<V>(sums); }

  Ints<V> sums;
};

template <class V>
struct RunOf {
  using Run = PlainRun<V>;
};
template <class V>
requires requires { typename V::Run; }
struct RunOf<V> {
  using Run = typename V::Run;
};

// Vector i belongs to row i / kColumns of the activations and column i % kColumns of the weights.
template <class V, Form kShape, size_t kRows>
class Tile {
 public:
  // The tile's panels are `panel_step` apart. If that is zero, each gets and stores the same result.
  [[gnu::always_inline]] Tile(const Product& p, size_t row, size_t panel, size_t panel_step, size_t block)
      : inputs_(p.inputs + row * p.input_stride + block * sizeof(Input<kShape>)),
        input_stride_(p.input_stride),
        out_(p.out + row * p.out_stride + panel * kPanelRows),
        out_stride_(p.out_stride),
        out_step_(panel_step * kPanelRows) {
#pragma GCC unroll 16
    for (size_t i = 0; i < kVectors; ++i)
      totals_[i] = block == 0 && !p.continues ? Floats<V>{} : generic::load<V>(out(i));
  }

  // Adds the next block. `each_slice` is called between the multiplications, to prefetch.
  template <class Block, class EachSlice>
  [[gnu::always_inline]] void add(const Block& block, EachSlice each_slice) {
    if constexpr (kLayout.group_count == 1) {
      each_slice();
      add_group(block, 0, 0, totals_);
    } else {
      Floats<V> sums[kVectors] = {};
#pragma GCC unroll 1
      for (size_t slice = 0; slice < kLayout.block_values / kSliceValues; ++slice) {
        each_slice();
#pragma GCC unroll 2
        for (size_t g = 0; g < kSliceGroups; ++g) add_group(block, slice, g, sums);
      }
#pragma GCC unroll 16
      for (size_t i = 0; i < kVectors; ++i)
        totals_[i] = V::fma(sums[i], V::splat(input(i).scale), totals_[i]);
      if constexpr (3 * kVectors > V::kAccumulators) asm("" : "+m"(totals_));
    }
    inputs_ += sizeof(Input<kShape>);
  }

  [[gnu::always_inline]] void store() const {
#pragma GCC unroll 16
    for (size_t i = 0; i < kVectors; ++i) generic::store<V>(out(i), totals_[i]);
  }

 private:
  static constexpr Layout kLayout = kLayouts[kShape];
  static constexpr size_t kColumns = V::kTileVectors;
  static constexpr size_t kVectors = kRows * kColumns;
  static constexpr size_t kSliceGroups = kLayout.group_count * kSliceValues / kLayout.block_values;
  static constexpr size_t kGroupQuads = kSliceQuads / kSliceGroups;

  float* out(size_t i) const {
    const size_t output = i % kColumns * V::kLanes;
    return out_ + i / kColumns * out_stride_ + output / kPanelRows * out_step_ + output % kPanelRows;
  }
  const Input<kShape>& input(size_t i) const {
    return *reinterpret_cast<const Input<kShape>*>(inputs_ + i / kColumns * input_stride_);
  }

  // Adds group g of a slice to `sums`: with the activations' scale if it is the whole block, else without.
  template <class Block>
  [[gnu::always_inline]] void add_group(const Block& block, size_t slice, size_t g, Floats<V>* sums) {
    const size_t group = slice * kSliceGroups + g;
    typename RunOf<V>::Run run[kVectors];
#pragma GCC unroll 16
    for (size_t i = 0; i < kVectors; ++i)
      run[i].start(kLayout.has_minimum ? kOrigin<V> : input(i).sums[group]);
#pragma GCC unroll 8
    for (size_t quad = g * kGroupQuads; quad < (g + 1) * kGroupQuads; ++quad) {
      Words<V> weights[kColumns];
#pragma GCC unroll 4
      for (size_t v = 0; v < kColumns; ++v) weights[v] = block.quad(slice, quad, v);
#pragma GCC unroll 16
      for (size_t i = 0; i < kVectors; ++i) {
        const int8_t* x = input(i).values + slice * kSliceValues;
        run[i].add(weights[i % kColumns], x + quad / 4 * 16, quad % 4);
      }
    }
    // Where the runs need the registers, this keeps the sums in memory, and in one place there.
    if constexpr (2 * kVectors > V::kAccumulators) asm volatile("" : "+r"(sums));
    Floats<V> scales[kColumns];
    Floats<V> minimums[kColumns];
#pragma GCC unroll 8
    for (size_t v = 0; v < kColumns; ++v) {
      scales[v] = block.factors.scale(group, v);
      if constexpr (kLayout.has_minimum) minimums[v] = block.factors.minimum(group, v);
    }
#pragma GCC unroll 8
    for (size_t first = 0; first < kVectors; first += kColumns) {
      const Floats<V> row_scale = V::splat(input(first).scale);
      const Floats<V> row_sum = V::splat(generic::load<V, float>(input(first).sums + group));
#pragma GCC unroll 8
      for (size_t v = 0; v < kColumns; ++v) {
        const Floats<V> scale = kLayout.group_count == 1 ? scales[v] * row_scale : scales[v];
        Floats<V> sum = V::fma(run[first + v].total(), scale, sums[first + v]);
        if constexpr (kLayout.has_minimum) sum = V::fma(minimums[v], row_sum, sum);
        sums[first + v] = sum;
      }
    }
  }

  const std::byte* inputs_;
  size_t input_stride_;
  float* out_;
  size_t out_stride_;
  size_t out_step_;
  Floats<V> totals_[kVectors];
};

}  // namespace aprhost::cpu::dot
