#include "plugins/backends/cpu/generic/kernels.hpp"

#include "plugins/backends/cpu/armv8/vectors.hpp"

namespace aprhost::cpu::armv8 {

Kernels kernels() {
  Kernels kernels = generic::float_kernels<Armv8>();
  add_quantized(kernels);
  return kernels;
}

}  // namespace aprhost::cpu::armv8
