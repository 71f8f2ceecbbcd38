// The search on four lanes, in the compiler's portable vectors: SSE2 or NEON.
#include "scheme.hpp"

namespace aprhost::quantize::baseline {
namespace {

using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));

Floats lesser(Floats a, Floats b) { return a < b ? a : b; }
Floats greater(Floats a, Floats b) { return a > b ? a : b; }
// Floats from 2^23 to 2^24 are whole numbers, so the sum is rounded to one, ties to even.
Floats nearest(Floats x) { return x + 0x1.8p23F - 0x1.8p23F; }
Floats look_up(const float (&table)[8], Ints i) {
  return Floats{table[i[0]], table[i[1]], table[i[2]], table[i[3]]};
}
Floats gather(const float* x, int stride) { return Floats{x[0], x[stride], x[2 * stride], x[3 * stride]}; }

}  // namespace
}  // namespace aprhost::quantize::baseline

#define APRHOST_ISA baseline
#include "search.hpp"
