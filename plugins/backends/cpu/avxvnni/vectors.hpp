// The vector class for generic/ and dot/. Two vectors are one line of a panel.
#pragma once

#include "plugins/backends/cpu/avx2/vectors.hpp"

namespace aprhost::cpu::avxvnni {

struct AvxVnni : avx2::Vectors<AvxVnni> {
  using Ints = int32_t __attribute__((vector_size(32)));
  using Shifted = Words;
  // vpdpbusd takes one factor unsigned. That must be the weights, since the other is broadcast.
  static constexpr int kSignedBias = 128;
  // Intel's cores convert on the two ports that multiply, but can subtract on a third.
  static constexpr bool kConvertsSlowly = true;
  // 12 integer sums, a line of weights and a broadcast. The float sums stay in memory.
  static constexpr size_t kTileVectors = 2;
  static constexpr size_t kTileRows = 6;

  template <class Vector>
  static __m256i raw(Vector vector) {
    return reinterpret_cast<__m256i>(vector);
  }

  [[gnu::always_inline]] static Ints dot(Ints sums, Words weights, const int8_t* x, size_t quad) {
    const __m256i four = _mm256_set1_epi32(generic::load<AvxVnni, int32_t>(x + 4 * quad));
    __m256i result = _mm256_dpbusd_avx_epi32(raw(sums), raw(weights), four);
    // Keeps the products in order. Left alone, the compiler starts with all the loads and spills them.
    asm volatile("" : "+x"(result));
    return reinterpret_cast<Ints>(result);
  }
  static Words insert(Words into, Words from, uint32_t mask) { return into | (from & mask); }
  static Words look_up(const int8_t* table, Words codes) {
    const __m256i tables = _mm256_broadcastsi128_si256(generic::load<AvxVnni, __m128i>(table));
    return reinterpret_cast<Words>(_mm256_shuffle_epi8(tables, raw(codes)));
  }
  static Ints round(Floats x) { return reinterpret_cast<Ints>(_mm256_cvtps_epi32(x)); }
  static void store_bytes(int8_t* to, Ints first, Ints second) {
    const __m256i shorts = _mm256_permute4x64_epi64(_mm256_packs_epi32(raw(first), raw(second)), 0xD8);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                     _mm_packs_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1)));
  }
  static int32_t largest(Ints x) {
    return fold(x, [](auto a, auto b) { return a > b ? a : b; });
  }
  static int32_t sum(Ints x) {
    return fold(reinterpret_cast<Words>(x), [](auto a, auto b) { return a + b; });
  }

 private:
  template <class Vector, class Both>
  static int32_t fold(Vector x, Both both) {
    auto four = both(__builtin_shufflevector(x, x, 0, 1, 2, 3), __builtin_shufflevector(x, x, 4, 5, 6, 7));
    four = both(four, __builtin_shufflevector(four, four, 2, 3, 0, 1));
    return both(four, __builtin_shufflevector(four, four, 1, 0, 3, 2))[0];
  }
};

// Replaces the quantized forms.
void add_quantized(Kernels& kernels);

}  // namespace aprhost::cpu::avxvnni
