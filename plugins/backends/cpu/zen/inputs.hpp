// Rounds activations for Winograd's inner product; see factors.hpp.
#pragma once

#include "plugins/backends/cpu/zen/factors.hpp"

namespace aprhost::cpu::zen {

// The sums of neighbouring lanes: those of `a`, then those of `b`.
[[gnu::always_inline]] inline Words add_neighbours(Words a, Words b) {
  return __builtin_shufflevector(a, b, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30) +
         __builtin_shufflevector(a, b, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
}

// `term` gives a number for each quad of a line. Returns their sums for each 16 values of the block.
template <size_t kGroupCount>
[[gnu::always_inline]] inline Words sum_sixteens(const Input<kGroupCount>& input, Words (*term)(Words)) {
  Words lines[kBlockValues / kLineBytes];
#pragma GCC unroll 4
  for (size_t i = 0; i < kBlockValues / kLineBytes; ++i)
    lines[i] = term(generic::load<V, Words>(input.quads[2 * i]));
  return add_neighbours(add_neighbours(lines[0], lines[1]), add_neighbours(lines[2], lines[3]));
}

inline Words magnitudes_of(Words quads) {
  using Bytes = int8_t __attribute__((vector_size(64)));
  const auto bytes = reinterpret_cast<Bytes>(quads);
  return dot_bytes(Words{}, reinterpret_cast<Words>(bytes < 0 ? -bytes : bytes), each_byte(1));
}

// Beyond (code - centre) x and the weights' own term, a pair gives x2 (x1 + 128), and a single quad centre x.
template <Form kForm>
inline Words starts_of(Words quads) {
  static_assert(kPairedQuads == 6);
  constexpr uint32_t kAll = ~0U;
  constexpr Words kSeconds = {0, kAll, 0, kAll, 0, kAll, 0, 0, 0, kAll, 0, kAll, 0, kAll, 0, 0};
  constexpr Words kSingles = {0, 0, 0, 0, 0, 0, kAll, kAll, 0, 0, 0, 0, 0, 0, kAll, kAll};
  const Words firsts =
      __builtin_shufflevector(quads, quads, 0, 0, 2, 2, 4, 4, 6, 6, 8, 8, 10, 10, 12, 12, 14, 14);
  const Words factors = ((firsts ^ each_byte(128)) & kSeconds) | (each_byte(kCentre<kForm>) & kSingles);
  return (dot_bytes(Words{}, each_byte(kHighGain), quads) << 16) - dot_bytes(Words{}, factors, quads);
}

// Returns the largest sum of the magnitudes in a slice.
template <Form kForm>
[[gnu::always_inline]] inline int32_t round_block(const float* x, float scale, Input<kGroups<kForm>>& input) {
  const Floats gain = V::splat(1 / scale);
#pragma GCC unroll 8
  for (size_t slice = 0; slice < kSlices; ++slice, x += kSliceValues) {
    V::store_bytes(reinterpret_cast<int8_t*>(input.quads[slice]), V::round(generic::load<V>(x) * gain),
                   V::round(generic::load<V>(x + V::kLanes) * gain));
  }
  Words starts = sum_sixteens(input, starts_of<kForm>);
  if constexpr (kGroups<kForm> == kSlices) starts = add_neighbours(starts, starts);
  __builtin_memcpy(input.starts, &starts, sizeof input.starts);
  const Words magnitudes = sum_sixteens(input, magnitudes_of);
  const int32_t largest = V::largest(reinterpret_cast<Ints>(add_neighbours(magnitudes, magnitudes)));
  // Zeros give zero, whatever is borrowed. A NaN stays one.
  input.scale = largest == 0 ? scale * 0 : scale;
  return largest;
}

template <Form kForm>
void prepare(const float* x, size_t depth, std::byte* out) {
  // The low half fits if the magnitudes of a slice add up to no more than this. Only Q4_K can exceed it,
  // where their mean is over 64% of the block's largest.
  constexpr int kSliceLimit = INT16_MAX / kCentre<kForm> - kPairedQuads / 2 * 4 * (127 + kCentre<kForm>);
  constexpr int kSlack = kSliceValues / 2 + 1;  // What rounding can add to that sum, or take from it.
  auto* input = reinterpret_cast<Input<kGroups<kForm>>*>(out);
  for (const float* end = x + depth; x != end; x += kBlockValues, ++input) {
    const float scale = dot::largest_magnitude<V, kBlockValues>(x) * (1.0F / kInputLimit);
    const int32_t largest = round_block<kForm>(x, scale, *input);
    if (largest > kSliceLimit) [[unlikely]]
      round_block<kForm>(x, scale * (static_cast<float>(largest + kSlack) / (kSliceLimit - kSlack)), *input);
  }
}

}  // namespace aprhost::cpu::zen
