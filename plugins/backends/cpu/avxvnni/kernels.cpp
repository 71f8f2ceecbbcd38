// Quantized products with vpdpbusd, prompts' attention with vpdpwssd, and the avx2 kernels for all else.
#include "plugins/backends/cpu/avxvnni/vectors.hpp"
#include "plugins/backends/cpu/generic/integer_attention.hpp"

namespace aprhost::cpu::avxvnni {
namespace {

struct Pairs : AvxVnni {
  static Words dot_pairs(Words sums, Words a, Words b) {
    return reinterpret_cast<Words>(_mm256_dpwssd_avx_epi32(raw(sums), raw(a), raw(b)));
  }
};

}  // namespace

Kernels kernels() {
  Kernels kernels = avx2::kernels();
  add_quantized(kernels);
  kernels.prompt_attend = generic::attend_with_integers<Pairs, avx2::kernels>;
  return kernels;
}

}  // namespace aprhost::cpu::avxvnni
