// Quantized products with sdot, and the armv8 kernels for all else.
#include "plugins/backends/cpu/dot/products.hpp"
#include "plugins/backends/cpu/neon/vectors.hpp"

namespace aprhost::cpu::neon {

Kernels kernels() {
  Kernels kernels = armv8::kernels();
  dot::add_forms<Neon>(kernels);
  return kernels;
}

}  // namespace aprhost::cpu::neon
