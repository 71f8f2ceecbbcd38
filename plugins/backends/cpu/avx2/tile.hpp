// One quantized panel by a few rows of activations. The integer sums are exact and the float operations on
// them are the same in every tile, so tiles of all shapes agree to the bit.
#pragma once

#include "plugins/backends/cpu/avx2/weights.hpp"

namespace aprhost::cpu::avx2 {

// The steps that are summed before a scale is applied: a group, unless its sums could leave 16 bits. They may
// wrap on the way there, so what counts is the largest level and not the largest code.
template <Form kForm>
constexpr size_t run_steps() {
  constexpr Layout kLayout = kLayouts[kForm];
  if (kIsWide<kForm>) return kSliceSteps<kForm>;
  const size_t level = kLayout.has_minimum ? (1U << kLayout.bits) - 1 : kLayout.offset;
  const size_t steps = kLayout.block_values / kLayout.group_count / 4;
  return steps * 2 * level * kNarrowLimit <= INT16_MAX ? steps : steps / 2;
}

// Vector i belongs to row i / 2 of the activations and half i % 2 of the panel.
template <Form kForm, size_t kRows>
class Tile {
 public:
  static constexpr size_t kVectors = 2 * kRows;
  static constexpr size_t kSlices = kLayouts[kForm].block_values / kSliceValues;

  // The tile adds to what `out` holds.
  [[gnu::always_inline]] Tile(const Product& p, size_t row, size_t panel, size_t block)
      : inputs_(p.inputs + row * p.input_stride + block * sizeof(Input<kForm>)),
        input_stride_(p.input_stride),
        out_(p.out + row * p.out_stride + panel * kPanelRows),
        out_stride_(p.out_stride) {}

  [[gnu::always_inline]] void clear() const {
#pragma GCC unroll 12
    for (size_t i = 0; i < kVectors; ++i) total(i) = _mm256_setzero_ps();
  }

  // A block's slices, whose vectors are weights(slice, step, half), go into integer `sums` that start at
  // zero.
  template <class Weights>
  [[gnu::always_inline]] void add_slice(const Scales<kForm>& scales, Weights weights, size_t slice,
                                        __m256i* sums) const {
#pragma GCC unroll 2
    for (size_t first = 0; first < kSliceSteps<kForm>; first += kRunSteps) {
      const size_t group = slice * kSliceGroups + first * kSliceGroups / kSliceSteps<kForm>;
      __m256i run[kVectors];
#pragma GCC unroll 16
      for (size_t step = first; step < first + kRunSteps; ++step) {
        const __m256i low = weights(slice, step, 0);
        add_step(low, weights(slice, step, 1), slice, step, group, run);
      }
      add_run(scales, group, run, sums);
    }
  }

  [[gnu::always_inline]] void finish_block(const Scales<kForm>& scales, const __m256i* sums) {
    if constexpr (!kIsWide<kForm>) add_scaled(scales, sums);
    inputs_ += sizeof(Input<kForm>);
  }

  // The whole of the next block. Between its slices is the time to prefetch.
  template <class Weights, class EachSlice>
  [[gnu::always_inline]] void add_block(const Scales<kForm>& scales, Weights weights, EachSlice each_slice) {
    // The runs need the registers, and the compiler chooses badly what to spill. This keeps the sums in
    // memory.
    constexpr bool kSumsInMemory = kSlices > 1 && kRows > 2;
    __m256i array[kVectors];
    __m256i* sums = array;
    if constexpr (kSumsInMemory) asm("" : "+r"(sums));
#pragma GCC unroll 12
    for (size_t i = 0; i < kVectors; ++i) sums[i] = _mm256_setzero_si256();
#pragma GCC unroll 1
    for (size_t slice = 0; slice < kSlices; ++slice) {
      each_slice();
      add_slice(scales, weights, slice, sums);
      if constexpr (kSumsInMemory) asm volatile("" ::: "memory");
    }
    finish_block(scales, sums);
  }

 private:
  static constexpr Layout kLayout = kLayouts[kForm];
  static constexpr size_t kRunSteps = run_steps<kForm>();
  static constexpr size_t kSliceGroups = kLayout.group_count * kSliceValues / kLayout.block_values;

  [[gnu::always_inline]] __m256& total(size_t i) const {
    return reinterpret_cast<__m256*>(out_ + i / 2 * out_stride_)[i % 2];
  }
  [[gnu::always_inline]] const Input<kForm>& input(size_t i) const {
    return *reinterpret_cast<const Input<kForm>*>(inputs_ + i / 2 * input_stride_);
  }

  // The empty asm statements fix the order: two multiplications, then two additions. Left alone, the compiler
  // does all multiplications first and spills them; and taking turns fills Zen's pipes worse than pairs do.
  [[gnu::always_inline]] void add_step(__m256i low, __m256i high, size_t slice, size_t step, size_t group,
                                       __m256i* run) const {
    const auto multiply = [](__m256i a, __m256i b) {
      return kIsWide<kForm> ? _mm256_madd_epi16(a, b) : _mm256_maddubs_epi16(a, b);
    };
    const auto add = [](__m256i a, __m256i b) {
      return kIsWide<kForm> ? _mm256_add_epi32(a, b) : _mm256_add_epi16(a, b);
    };
#pragma GCC unroll 6
    for (size_t i = 0; i < kVectors; i += 2) {
      const __m256i x = _mm256_set1_epi32((input(i).words + slice * kSliceSteps<kForm>)[step]);
      __m256i first = multiply(low, x);
      __m256i second = multiply(high, x);
      asm volatile("" : "+x"(first), "+x"(second));
      if (step % kRunSteps != 0) {
        first = add(first, run[i]);
        second = add(second, run[i + 1]);
      } else if constexpr (kLayout.offset != 0) {
        const __m256i start = _mm256_set1_epi32(input(i).sums[group]);
        first = add(first, start);
        second = add(second, start);
      }
      asm volatile("" : "+x"(first), "+x"(second));
      run[i] = first;
      run[i + 1] = second;
    }
  }

  [[gnu::always_inline]] void add_run(const Scales<kForm>& scales, size_t group, const __m256i* run,
                                      __m256i* sums) const {
    if constexpr (kIsWide<kForm>) {
      const __m256 scale[2] = {scales.group_scale(group, 0), scales.group_scale(group, 1)};
#pragma GCC unroll 6
      for (size_t i = 0; i < kVectors; i += 2)
        add_totals(i, _mm256_cvtepi32_ps(run[i]) * scale[0], _mm256_cvtepi32_ps(run[i + 1]) * scale[1]);
    } else {
      __m256i s[2] = {_mm256_set1_epi16(1), _mm256_set1_epi16(1)};
      if constexpr (kLayout.group_count > 1) s[0] = scales.s(group, 0), s[1] = scales.s(group, 1);
#pragma GCC unroll 12
      for (size_t i = 0; i < kVectors; ++i)
        sums[i] = _mm256_add_epi32(sums[i], _mm256_madd_epi16(run[i], s[i % 2]));
    }
  }

  // The sum of the activations, each times its group's m.
  [[gnu::always_inline]] __m256 minimum_sum(const Scales<kForm>& scales, size_t i) const {
    if constexpr (kLayout.group_count == 1) return _mm256_castsi256_ps(_mm256_set1_epi32(input(i).sums[0]));
    __m256i sum = {};
#pragma GCC unroll 8
    for (size_t pair = 0; pair < kLayout.group_count / 2; ++pair) {
      sum = _mm256_add_epi32(
          sum, _mm256_madd_epi16(scales.m(pair, i % 2), _mm256_set1_epi32(input(i).sums[pair])));
    }
    return _mm256_cvtepi32_ps(sum);
  }

  [[gnu::always_inline]] void add_scaled(const Scales<kForm>& scales, const __m256i* sums) const {
    const __m256 scale[2] = {scales.scale(0), scales.scale(1)};
    const auto scaled = [&](size_t i) __attribute__((always_inline)) {
      const __m256 product = _mm256_cvtepi32_ps(sums[i]) * scale[i % 2];
      if constexpr (kLayout.has_minimum)
        return _mm256_fmadd_ps(minimum_sum(scales, i), scales.minimum(i % 2), product);
      return product;
    };
#pragma GCC unroll 6
    for (size_t i = 0; i < kVectors; i += 2) add_totals(i, scaled(i), scaled(i + 1));
  }

  [[gnu::always_inline]] void add_totals(size_t i, __m256 low, __m256 high) const {
    const __m256 scale = _mm256_set1_ps(input(i).scale);
    total(i) = _mm256_fmadd_ps(low, scale, total(i));
    total(i + 1) = _mm256_fmadd_ps(high, scale, total(i + 1));
  }

  const std::byte* inputs_;
  size_t input_stride_;
  float* out_;
  size_t out_stride_;
};

}  // namespace aprhost::cpu::avx2
