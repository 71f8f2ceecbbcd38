// The search on eight lanes. Without fused multiply-adds, which would round differently from the baseline.
#include <immintrin.h>

#include "scheme.hpp"

namespace aprhost::quantize::avx2 {
namespace {

using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));

Floats lesser(Floats a, Floats b) { return _mm256_min_ps(a, b); }
Floats greater(Floats a, Floats b) { return _mm256_max_ps(a, b); }
// May give -0 where the baseline gives 0; nothing that is stored keeps that sign.
Floats nearest(Floats x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
Floats look_up(const float (&table)[8], Ints i) {
  return _mm256_permutevar8x32_ps(_mm256_loadu_ps(table), reinterpret_cast<__m256i>(i));
}
Floats gather(const float* x, int stride) {
  return Floats{x[0],          x[stride],     x[2 * stride], x[3 * stride],
                x[4 * stride], x[5 * stride], x[6 * stride], x[7 * stride]};
}

}  // namespace
}  // namespace aprhost::quantize::avx2

#define APRHOST_ISA avx2
#include "search.hpp"
