#include "plugins/backends/cpu/generic/kernels.hpp"

#include "plugins/backends/cpu/avx512/vectors.hpp"

namespace aprhost::cpu::avx512 {

Kernels kernels() {
  Kernels kernels = generic::float_kernels<Avx512>();
  add_quantized(kernels);
  return kernels;
}

}  // namespace aprhost::cpu::avx512
