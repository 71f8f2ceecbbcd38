// The inner loop of Winograd's inner product; see factors.hpp. The integer sums are exact and the float
// operations on them are the same in every tile, so all tiles agree.
#pragma once

#include "plugins/backends/cpu/zen/factors.hpp"

namespace aprhost::cpu::zen {

// 12 sums of groups, 12 of blocks, 4 vectors of weights, 2 of activations and 2 factors fill the registers.
constexpr size_t kTilePanels = 2;
constexpr size_t kTileRows = 6;

// These keep the instructions in order and each sum in its register. Left alone, the compiler starts with all
// the additions and spills them, and copies the sums about. The tests' emulation has no such registers.
#if defined(__AVX512F__)
[[gnu::always_inline]] inline Words in_order(Words words) {
  asm volatile("" : "+v"(words));
  return words;
}
[[gnu::always_inline]] inline void add_byte_products(Words& sums, Words unsigned_bytes, Words signed_bytes) {
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes));
}
[[gnu::always_inline]] inline void add_half_products(Words& sums, Words a, Words b) {
  asm volatile("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
}
#else
inline Words in_order(Words words) { return words; }
inline void add_byte_products(Words& sums, Words a, Words b) { sums = dot_bytes(sums, a, b); }
inline void add_half_products(Words& sums, Words a, Words b) { sums = dot_halves(sums, a, b); }
#endif

// One block. Vector i belongs to row i / kTilePanels of the activations and panel i % kTilePanels.
template <size_t kGroupCount, size_t kRows>
class Tile {
 public:
  [[gnu::always_inline]] Tile(const Column<kGroupCount>* columns, const std::byte* inputs,
                              size_t input_stride)
      : columns_(columns), inputs_(inputs), input_stride_(input_stride) {
#pragma GCC unroll 12
    for (size_t i = 0; i < kVectors; ++i) sums_[i] = columns[i % kTilePanels].start;
  }

  [[gnu::always_inline]] void add_slice(size_t slice) {
    start_group(slice, 0);
    add_pair(slice, 0);
    if constexpr (kSliceGroups == 1) add_single(slice, kPairedQuads);
    add_pair(slice, 2);
    if constexpr (kSliceGroups == 2) {
      end_group(slice, 0);
      start_group(slice, 1);
      add_single(slice, kPairedQuads);
    }
    add_single(slice, kPairedQuads + 1);
    add_pair(slice, 4);
    end_group(slice, kSliceGroups - 1);
  }

  // The tile's panels are `out_step` floats apart. If that is zero, each gets and stores the same result.
  [[gnu::always_inline]] void add_to(float* out, size_t out_stride, size_t out_step, bool is_first) const {
#pragma GCC unroll 6
    for (size_t i = 0; i < kVectors; i += kTilePanels, out += out_stride) {
      Floats totals[kTilePanels];
#pragma GCC unroll 2
      for (size_t v = 0; v < kTilePanels; ++v) {
        const Floats sum = __builtin_convertvector(reinterpret_cast<Ints>(sums_[i + v]), Floats);
        totals[v] = V::fma(sum * columns_[v].scale, V::splat(input(i).scale),
                           is_first ? Floats{} : generic::load<V>(out + v * out_step));
      }
#pragma GCC unroll 2
      for (size_t v = 0; v < kTilePanels; ++v) generic::store<V>(out + v * out_step, totals[v]);
    }
  }

 private:
  static constexpr size_t kVectors = kRows * kTilePanels;
  static constexpr size_t kSliceGroups = Column<kGroupCount>::kSliceGroups;

  [[gnu::always_inline]] const Input<kGroupCount>& input(size_t i) const {
    return *reinterpret_cast<const Input<kGroupCount>*>(inputs_ + i / kTilePanels * input_stride_);
  }
  [[gnu::always_inline]] Words activations(size_t i, size_t slice, size_t quad) const {
    return in_order(Words{} + input(i).quads[slice][quad]);
  }
  [[gnu::always_inline]] void load(size_t slice, size_t quad, Words* weights) const {
#pragma GCC unroll 2
    for (size_t v = 0; v < kTilePanels; ++v) weights[v] = in_order(columns_[v].slices[slice].quads[quad]);
  }

  [[gnu::always_inline]] void start_group(size_t slice, size_t g) {
#pragma GCC unroll 12
    for (size_t i = 0; i < kVectors; ++i)
      runs_[i] = in_order(Words{} + input(i).starts[slice * kSliceGroups + g]);
  }

  [[gnu::always_inline]] void end_group(size_t slice, size_t g) {
#pragma GCC unroll 12
    for (size_t i = 0; i < kVectors; ++i)
      add_half_products(sums_[i], runs_[i], columns_[i % kTilePanels].slices[slice].multipliers[g]);
  }

  [[gnu::always_inline]] void add_pair(size_t slice, size_t quad) {
    Words w1[kTilePanels];
    Words w2[kTilePanels];
    load(slice, quad, w1);
    load(slice, quad + 1, w2);
#pragma GCC unroll 6
    for (size_t i = 0; i < kVectors; i += kTilePanels) {
      const Words x1 = activations(i, slice, quad);
      const Words x2 = activations(i, slice, quad + 1);
#pragma GCC unroll 2
      for (size_t v = 0; v < kTilePanels; ++v) {
        const Words first = in_order(add_bytes(w2[v], x1));
        add_byte_products(runs_[i + v], first, in_order(add_bytes(w1[v], x2)));
      }
    }
  }

  [[gnu::always_inline]] void add_single(size_t slice, size_t quad) {
    Words w[kTilePanels];
    load(slice, quad, w);
#pragma GCC unroll 6
    for (size_t i = 0; i < kVectors; i += kTilePanels) {
      const Words x = activations(i, slice, quad);
#pragma GCC unroll 2
      for (size_t v = 0; v < kTilePanels; ++v) add_byte_products(runs_[i + v], w[v], x);
    }
  }

  const Column<kGroupCount>* columns_;
  const std::byte* inputs_;
  size_t input_stride_;
  Words runs_[kVectors];
  Words sums_[kVectors];
};

}  // namespace aprhost::cpu::zen
