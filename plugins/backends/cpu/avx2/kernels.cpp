#include "plugins/backends/cpu/generic/kernels.hpp"

#include "plugins/backends/cpu/avx2/vectors.hpp"

namespace aprhost::cpu::avx2 {

Kernels kernels() {
  Kernels kernels = generic::float_kernels<Avx2>();
  add_quantized(kernels);
  return kernels;
}

}  // namespace aprhost::cpu::avx2
