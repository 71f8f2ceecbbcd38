// The factors of Winograd's inner product, for Q2_K, Q3_K and Q4_K. It trades a multiplication for two
// additions:
//
//   w1 x1 + w2 x2 = (w2 + x1) (w1 + x2) - w1 w2 - x1 x2
//
// The last two terms are computed once for the weights and once for the activations. Zen has four pipes
// that add and only two that multiply, so quads 0 to 5 of a slice go in such pairs and the last two do not.
//
// A lane sums one group as two int16, to which one vpdpwssd then applies both scale and minimum:
//
//   low    sum((code - centre) x), plus the weights' own term     times the group's step
//   high   8 sum(x)                                               times an eighth of the centre's value
//
// A negative low half borrows one from the high half, which is as if one x were off by an eighth.
#pragma once

#include "plugins/backends/cpu/avx512/vectors.hpp"
#include "plugins/backends/cpu/dot/weights.hpp"

namespace aprhost::cpu::zen {

using V = avx512::Vectors<struct Zen>;
using Floats = V::Floats;
using Ints = V::Ints;
using Words = V::Words;

constexpr size_t kBlockValues = 256;
constexpr size_t kSlices = kBlockValues / kSliceValues;
constexpr size_t kPairedQuads = 6;
constexpr int kHighGain = 8;
// So that an activation plus a centred code fits a signed byte, and with 128 more an unsigned one.
constexpr int kInputLimit = 120;

template <Form kForm>
constexpr size_t kGroups = kLayouts[kForm].group_count;
template <Form kForm>
constexpr int kCentre = 1 << (kLayouts[kForm].bits - 1);

[[gnu::always_inline]] inline Words add_bytes(Words a, Words b) {
  using Bytes = uint8_t __attribute__((vector_size(64)));
  return reinterpret_cast<Words>(reinterpret_cast<Bytes>(a) + reinterpret_cast<Bytes>(b));
}

[[gnu::always_inline]] inline Words dot_bytes(Words sums, Words unsigned_bytes, Words signed_bytes) {
  return reinterpret_cast<Words>(
      _mm512_dpbusd_epi32(V::raw(sums), V::raw(unsigned_bytes), V::raw(signed_bytes)));
}

[[gnu::always_inline]] inline Words dot_halves(Words sums, Words a, Words b) {
  return reinterpret_cast<Words>(_mm512_dpwssd_epi32(V::raw(sums), V::raw(a), V::raw(b)));
}

[[gnu::always_inline]] inline Words each_byte(int value) {
  return Words{} + static_cast<uint8_t>(value) * 0x01010101U;
}

// One block of one row of activations.
template <size_t kGroupCount>
struct Input {
  uint32_t quads[kSlices][kSliceQuads];
  uint32_t starts[kGroupCount];  // Of each group's two halves.
  float scale;
};

// One block of one panel.
template <size_t kGroupCount>
class Column {
 public:
  static constexpr size_t kSliceGroups = kGroupCount / kSlices;

  struct Slice {
    Words quads[kSliceQuads];
    Words multipliers[kSliceGroups];  // Of each group's two halves.
  };

  // `each_slice` is called on the way, to prefetch.
  template <Form kForm, class EachSlice>
  [[gnu::always_inline]] void read(const std::byte* __restrict block, EachSlice each_slice) {
    const dot::Column<V, kForm> packed = {block, 0};
    read_multipliers(packed);
    Words own_terms = {};
#pragma GCC unroll 1
    for (size_t index = 0; index < kSlices; ++index) {
      each_slice();
      Slice& slice = slices[index];
      Words quads[kSliceQuads];
#pragma GCC unroll 8
      for (size_t i = 0; i < kSliceQuads; ++i) quads[i] = packed.quad(index, i);
      Words terms[kSliceGroups] = {};
#pragma GCC unroll 4
      for (size_t i = 0; i < kPairedQuads; i += 2) {
        quads[i] = add_bytes(quads[i], each_byte(-kCentre<kForm>));
        quads[i + 1] = add_bytes(quads[i + 1], each_byte(128 - kCentre<kForm>));
        Words& term = terms[i * kSliceGroups / kSliceQuads];
        term = dot_bytes(term, quads[i + 1], quads[i]);
      }
#pragma GCC unroll 2
      for (size_t g = 0; g < kSliceGroups; ++g)
        own_terms += dot_halves(Words{}, terms[g], slice.multipliers[g] & 0xFFFFU);
#pragma GCC unroll 8
      for (size_t i = 0; i < kSliceQuads; ++i) slice.quads[i] = quads[i];
    }
    start = -own_terms;
  }

  Slice slices[kSlices];
  Words start;  // Of the block's sum.
  Floats scale;

 private:
  // With this, a block's sum stays within 32 bits. A weight is off by at most 2^-12 of the block's range,
  // or 2^-11 in Q2_K, where the range is taken to reach zero.
  static constexpr int kLargestMultiplier = 4096;

  template <Form kForm>
  [[gnu::always_inline]] void read_multipliers(const dot::Column<V, kForm>& packed) {
    Floats lows[kGroupCount];
    Floats highs[kGroupCount];
    // As integers, NaNs are the largest.
    auto largest = reinterpret_cast<Ints>(V::splat(1e-30F));
    const auto note = [&](Floats x) {
      const Ints magnitude = reinterpret_cast<Ints>(x) & INT32_MAX;
      largest = largest > magnitude ? largest : magnitude;
    };
#pragma GCC unroll 16
    for (size_t g = 0; g < kGroupCount; ++g) {
      note(lows[g] = packed.scale(g));
      if constexpr (kLayouts[kForm].has_minimum) {
        note(highs[g] = V::fma(lows[g], V::splat(kCentre<kForm>), packed.minimum(g)) * (1.0F / kHighGain));
      } else {
        static_assert(kLayouts[kForm].offset == kCentre<kForm>);
      }
    }
    scale = reinterpret_cast<Floats>(largest) * (1.0F / kLargestMultiplier);
    const Floats gain = V::splat(1) / scale;
#pragma GCC unroll 16
    for (size_t g = 0; g < kGroupCount; ++g) {
      Words halves = reinterpret_cast<Words>(V::round(lows[g] * gain)) & 0xFFFFU;
      if constexpr (kLayouts[kForm].has_minimum)
        halves |= reinterpret_cast<Words>(V::round(highs[g] * gain)) << 16;
      slices[g / kSliceGroups].multipliers[g % kSliceGroups] = halves;
    }
  }
};

// Fills in `prompt_matrix` for the three forms.
void add_products(Kernels& kernels);

}  // namespace aprhost::cpu::zen
