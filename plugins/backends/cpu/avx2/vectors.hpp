// The vector class for generic/.
#pragma once

#include <immintrin.h>

#include "plugins/backends/cpu/generic/vectors.hpp"

namespace aprhost::cpu::avx2 {

// `Owner` is a type of the namespace whose files use it, so that no two instruction sets share an instance.
template <class Owner>
struct Vectors {
  using Floats = float __attribute__((vector_size(32)));
  using Words = uint32_t __attribute__((vector_size(32)));
  static constexpr size_t kLanes = 8;
  static constexpr size_t kAccumulators = 12;

  static Floats splat(float x) { return _mm256_set1_ps(x); }
  // Given the choice of three forms, GCC moves a tile's sums from register to register and then spills them.
  static Floats fma(Floats a, Floats b, Floats c) {
    asm("vfmadd231ps %2, %1, %0" : "+x"(c) : "x"(a), "x"(b));
    return c;
  }
  static Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
  static Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
  static Floats load_f16(const void* from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(from)));
  }
  static void store_f16(uint16_t* to, Floats x) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
  }
};

using Avx2 = Vectors<struct Own>;

// Fills in the quantized forms.
void add_quantized(Kernels& kernels);

}  // namespace aprhost::cpu::avx2
