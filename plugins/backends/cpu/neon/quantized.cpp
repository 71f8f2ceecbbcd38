#include "plugins/backends/cpu/dot/products.hpp"
#include "plugins/backends/cpu/neon/vectors.hpp"

namespace aprhost::cpu::neon {

void add_quantized(Kernels& kernels) { dot::add_forms<Neon>(kernels); }

}  // namespace aprhost::cpu::neon
