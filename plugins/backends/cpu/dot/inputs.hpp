// The quantized kernels for instruction sets that multiply and sum four bytes in each lane at once. They are
// written over the vector class V of generic/vectors.hpp, which here also has:
//
//   using Ints;                   a vector of int32_t
//   using Shifted;                Words, or a vector of uint8_t if bytes can be shifted on their own
//   kSignedBias                   what `dot` needs added to a signed byte of weights: 0 or 128
//   kConvertsSlowly               optional: if a subtraction is quicker than a conversion to floats
//   kTileVectors, kTileRows       a tile's outputs, in whole panels, and its most rows of activations
//   Ints dot(Ints sums, Words weights, const int8_t* x, size_t quad)     with quad 0 to 3 of the 16 at x
//   Words insert(Words into, Words from, uint32_t mask)                  the bits of `mask`, clear in `into`
//   Words look_up(const int8_t* table, Words codes)                      each byte, in a table of 16
//   Ints round(Floats)                                                   to nearest; anything for a NaN
//   void store_bytes(int8_t*, Ints, Ints)                                the low byte of each lane
//   int32_t largest(Ints), int32_t sum(Ints)                             of the lanes; the sum may wrap
//
// This file rounds activations to int8, with one scale for each block of the weights.
#pragma once

#include "plugins/backends/cpu/generic/vectors.hpp"

namespace aprhost::cpu::dot {

using generic::Floats;
template <class V>
using Words = typename V::Words;
template <class V>
using Ints = typename V::Ints;

// By how much a byte that goes into `dot` exceeds its level.
template <class V, Form kForm>
constexpr int kBias =
    kLayouts[kForm].bits == 8 || kLayouts[kForm].has_table ? V::kSignedBias : kLayouts[kForm].offset;

// The integer that stands for a sum of zero. Within 2^22 of the bits of 0x1.8p23F, integers and floats count
// alike, so a subtraction converts exactly.
template <class V>
constexpr int32_t kOrigin = 0;
template <class V>
requires(V::kConvertsSlowly) constexpr int32_t kOrigin<V> = __builtin_bit_cast(int32_t, 0x1.8p23F);

// Forms whose blocks are grouped alike differ only in how they are decoded. This is the first of them.
static constexpr Form grouped_like(Form form) {
  size_t first = kQ40;
  while (kLayouts[first].block_values != kLayouts[form].block_values ||
         kLayouts[first].group_count != kLayouts[form].group_count ||
         kLayouts[first].has_minimum != kLayouts[form].has_minimum) {
    ++first;
  }
  return static_cast<Form>(first);
}

// Calls a lambda with each quantized form as its template argument.
template <Form kForm = kQ40, class Body>
[[gnu::always_inline]] inline void for_each_form(Body body) {
  body.template operator()<kForm>();
  if constexpr (kForm + 1 < kFormCount) for_each_form<static_cast<Form>(kForm + 1)>(body);
}

template <size_t kValues, size_t kGroups>
struct InputBlock {
  int8_t values[kValues];
  float scale;
  // For each group. Without a minimum: the origin less bias times its sum, which is where its products start.
  // With one: its sum as a float, times the scale if the group is the whole block.
  int32_t sums[kGroups];
};

template <Form kForm>
using Input = InputBlock<kLayouts[kForm].block_values, kLayouts[kForm].group_count>;

// NaNs are the largest. The result is never so small that its inverse overflows.
template <class V, size_t kCount>
[[gnu::always_inline]] inline float largest_magnitude(const float* x) {
  auto bits = reinterpret_cast<Ints<V>>(V::splat(1e-30F));
#pragma GCC unroll 8
  for (size_t i = 0; i < kCount; i += V::kLanes) {
    const Ints<V> magnitudes = generic::load<V, Ints<V>>(x + i) & 0x7FFFFFFF;
    bits = bits > magnitudes ? bits : magnitudes;
  }
  return __builtin_bit_cast(float, V::largest(bits));
}

template <class V, Form kForm>
[[gnu::always_inline]] inline int32_t sum_to_keep(Words<V> lanes, float scale) {
  constexpr Layout kLayout = kLayouts[kForm];
  const int32_t sum = V::sum(reinterpret_cast<Ints<V>>(lanes));
  if constexpr (!kLayout.has_minimum) return kOrigin<V> + static_cast<uint32_t>(sum) * -kBias<V, kForm>;
  return __builtin_bit_cast(int32_t, kLayout.group_count == 1 ? scale * sum : static_cast<float>(sum));
}

template <class V, Form kForm>
void prepare(const float* x, size_t depth, std::byte* out) {
  constexpr Layout kLayout = kLayouts[kForm];
  constexpr size_t kVectors = kSliceValues / V::kLanes;
  constexpr size_t kGroups = kLayout.group_count * kSliceValues / kLayout.block_values;  // In a slice.
  auto* input = reinterpret_cast<Input<kForm>*>(out);
  for (const float* end = x + depth; x != end; ++input) {
    const float largest = largest_magnitude<V, kLayout.block_values>(x);
    const Floats<V> gain = V::splat(127 / largest);
    const float scale = largest * (1.0F / 127);
    input->scale = scale;
    for (size_t slice = 0; slice < kLayout.block_values / kSliceValues; ++slice, x += kSliceValues) {
      Words<V> sums[kGroups] = {};
#pragma GCC unroll 4
      for (size_t v = 0; v < kVectors; v += 2) {
        const Ints<V> first = V::round(generic::load<V>(x + v * V::kLanes) * gain);
        const Ints<V> second = V::round(generic::load<V>(x + (v + 1) * V::kLanes) * gain);
        V::store_bytes(input->values + slice * kSliceValues + v * V::kLanes, first, second);
        sums[v * kGroups / kVectors] += reinterpret_cast<Words<V>>(first);
        sums[(v + 1) * kGroups / kVectors] += reinterpret_cast<Words<V>>(second);
      }
#pragma GCC unroll 2
      for (size_t g = 0; g < kGroups; ++g)
        input->sums[slice * kGroups + g] = sum_to_keep<V, kForm>(sums[g], scale);
    }
  }
}

}  // namespace aprhost::cpu::dot
