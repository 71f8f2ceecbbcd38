// Floats as bf16. One can also be split into two, a high and a low part, whose sum has 16 bits.
#pragma once

#include "plugins/backends/cpu/amx/tiles.hpp"

namespace aprhost::cpu::amx {

constexpr uint32_t kHighHalf = 0xFFFF0000U;
constexpr uint32_t kHalfStep = 0x8000U;  // Added before a float is cut to bf16, it rounds to nearest.

[[gnu::always_inline]] inline Words bits_of(Floats x) { return reinterpret_cast<Words>(x); }
[[gnu::always_inline]] inline Floats from_bits(Words bits) { return reinterpret_cast<Floats>(bits); }

// Rounding could carry a NaN's payload into its sign, and leave a zero.
[[gnu::always_inline]] inline Floats without_payload(Floats x) {
  return x <= Amx::splat(__builtin_inff()) ? x : Amx::splat(__builtin_nanf(""));
}

// In each lane, the bytes of `mask` come from the bytes of `from` that `order` names, and the others from
// `rest`.
[[gnu::always_inline]] inline Words merge_bytes(Words rest, uint64_t mask, Words from, uint32_t order) {
  constexpr Words kLanes = {0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12};
  return reinterpret_cast<Words>(_mm512_mask_shuffle_epi8(
      Amx::raw(rest), mask * 0x1111111111111111U, Amx::raw(from), Amx::raw(kLanes * 0x01010101U + order)));
}

// The high halves of two floats, as a pair.
[[gnu::always_inline]] inline Words pair_of(Words first, Words second) {
  return merge_bytes(second, 0b0011, first, 0x0302);
}

// Writes 16 values as bf16, and returns what that left out.
[[gnu::always_inline]] inline Floats store_rounded(void* to, Floats x) {
  const Words rounded = bits_of(without_payload(x)) + kHalfStep;
  _mm256_storeu_si256(static_cast<__m256i*>(to), _mm512_cvtepi32_epi16(Amx::raw(rounded >> 16)));
  return x - from_bits(rounded & kHighHalf);
}

// A line of pairs for each part. They are cut, not rounded, which is exact for an f16 with its 11 bits.
[[gnu::always_inline]] inline void split_pair(Floats first, Floats second, Words& high, Words& low) {
  const auto rest = [](Floats x) { return bits_of(x - from_bits(bits_of(x) & kHighHalf)); };
  high = pair_of(bits_of(first), bits_of(second));
  low = pair_of(rest(first), rest(second));
}

// Each slice of the row becomes one line for each part. The last is padded with zeros.
template <size_t kParts>
void split_row(const float* x, size_t depth, std::byte* out) {
  for (size_t start = 0; start < depth; start += kSliceValues, out += kParts * kLineBytes) {
    const float* slice = x + start;
    float padded[kSliceValues];
    if (depth - start < kSliceValues) {
      __builtin_memset(padded, 0, sizeof padded);
      __builtin_memcpy(padded, slice, (depth - start) * sizeof(float));
      slice = padded;
    }
#pragma GCC unroll 2
    for (size_t i = 0; i < kSliceValues; i += Amx::kLanes) {
      const Floats rest = store_rounded(out + i * sizeof(uint16_t), generic::load<Amx>(slice + i));
      if constexpr (kParts == 2) store_rounded(out + kLineBytes + i * sizeof(uint16_t), rest);
    }
  }
}

}  // namespace aprhost::cpu::amx
