#include "plugins/backends/cpu/generic/kernels.hpp"

#include "plugins/backends/cpu/avx512/vectors.hpp"
#include "plugins/backends/cpu/generic/integer_attention.hpp"

namespace aprhost::cpu::avx512 {
namespace {

struct Pairs : Avx512 {
  static Words dot_pairs(Words sums, Words a, Words b) {
    return reinterpret_cast<Words>(_mm512_dpwssd_epi32(raw(sums), raw(a), raw(b)));
  }
};

}  // namespace

Kernels kernels() {
  Kernels kernels = generic::float_kernels<Avx512>();
  add_quantized(kernels);
  kernels.prompt_attend = generic::attend_with_integers<Pairs, avx512::kernels>;
  add_packers(kernels);
  return kernels;
}

}  // namespace aprhost::cpu::avx512
