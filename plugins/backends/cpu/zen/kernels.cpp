// AMD's processors with AVX-512: another way of reading memory, and other products for prompts.
#include "plugins/backends/cpu/zen/factors.hpp"

namespace aprhost::cpu::zen {

Kernels kernels() {
  Kernels kernels = avx512bf16::kernels();
  avx512::add_quantized_with_one_stream(kernels);
  add_products(kernels);
  return kernels;
}

}  // namespace aprhost::cpu::zen
