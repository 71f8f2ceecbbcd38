#include "plugins/backends/cpu/generic/kernels.hpp"

#include "plugins/backends/cpu/neon/vectors.hpp"

namespace aprhost::cpu::neon {

Kernels kernels() {
  Kernels kernels = generic::float_kernels<Neon>();
  add_quantized(kernels);
  return kernels;
}

}  // namespace aprhost::cpu::neon
