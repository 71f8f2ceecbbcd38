// The vector class for generic/ and dot/. A vector is one line of a panel.
#pragma once

// GCC 12 takes the deliberately undefined operands of its own intrinsics for mistakes (GCC bug 105593).
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "plugins/backends/cpu/generic/vectors.hpp"

namespace aprhost::cpu::avx512 {

// `Owner` is a type of the namespace whose files use it, so that no two instruction sets share an instance.
template <class Owner>
struct Vectors {
  using Floats = float __attribute__((vector_size(64)));
  using Words = uint32_t __attribute__((vector_size(64)));
  using Ints = int32_t __attribute__((vector_size(64)));
  using Shifted = Words;
  static constexpr size_t kLanes = 16;
  static constexpr size_t kAccumulators = 24;
  // vpdpbusd takes one factor unsigned. That must be the weights, since only the other can be broadcast.
  static constexpr int kSignedBias = 128;
  // 12 integer and 12 float sums. Each broadcast serves two products, so loads are not the limit.
  static constexpr size_t kTileVectors = 2;
  static constexpr size_t kTileRows = 6;

  static Floats splat(float x) { return _mm512_set1_ps(x); }
  static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
  static Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
  static Floats min(Floats a, Floats b) { return _mm512_min_ps(a, b); }
  static Floats load_f16(const void* from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(static_cast<const __m256i*>(from)));
  }
  static void store_f16(uint16_t* to, Floats x) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
  }

  template <class Vector>
  static __m512i raw(Vector vector) {
    return reinterpret_cast<__m512i>(vector);
  }

  static Ints dot(Ints sums, Words weights, const int8_t* x, size_t quad) {
    const __m512i four = _mm512_set1_epi32(generic::load<Vectors, int32_t>(x + 4 * quad));
    return reinterpret_cast<Ints>(_mm512_dpbusd_epi32(raw(sums), raw(weights), four));
  }
  static Words insert(Words into, Words from, uint32_t mask) { return into | (from & mask); }
  static Words look_up(const int8_t* table, Words codes) {
    const __m512i tables = _mm512_broadcast_i32x4(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table)));
    return reinterpret_cast<Words>(_mm512_shuffle_epi8(tables, raw(codes)));
  }
  static Ints round(Floats x) { return reinterpret_cast<Ints>(_mm512_cvtps_epi32(x)); }
  static void store_bytes(int8_t* to, Ints first, Ints second) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_cvtepi32_epi8(raw(first)));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + kLanes), _mm512_cvtepi32_epi8(raw(second)));
  }
  static int32_t largest(Ints x) { return _mm512_reduce_max_epi32(raw(x)); }
  // GCC's _mm512_reduce_add_epi32 adds signed numbers, which must not wrap.
  static int32_t sum(Ints x) {
    const auto all = reinterpret_cast<Words>(x);
    const auto eight = __builtin_shufflevector(all, all, 0, 1, 2, 3, 4, 5, 6, 7) +
                       __builtin_shufflevector(all, all, 8, 9, 10, 11, 12, 13, 14, 15);
    auto four =
        __builtin_shufflevector(eight, eight, 0, 1, 2, 3) + __builtin_shufflevector(eight, eight, 4, 5, 6, 7);
    four += __builtin_shufflevector(four, four, 2, 3, 0, 1);
    return (four + __builtin_shufflevector(four, four, 1, 0, 3, 2))[0];
  }
};

using Avx512 = Vectors<struct Own>;

// Fills in the quantized forms.
void add_quantized(Kernels& kernels);
// The same arithmetic, with the way of reading memory that suits Zen.
void add_quantized_with_one_stream(Kernels& kernels);

}  // namespace aprhost::cpu::avx512
