#include "plugins/backends/cpu/avx512/vectors.hpp"
#include "plugins/backends/cpu/dot/products.hpp"

namespace aprhost::cpu::avx512 {

void add_quantized(Kernels& kernels) { dot::add_forms<Avx512>(kernels); }
void add_quantized_with_one_stream(Kernels& kernels) {
  dot::add_forms<Avx512, dot::Reading::kOneStream>(kernels);
}

}  // namespace aprhost::cpu::avx512
