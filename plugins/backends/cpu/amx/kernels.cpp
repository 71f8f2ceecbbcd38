// Prompts in bf16 tiles, and the avx512 kernels for all else.
#include "plugins/backends/cpu/amx/tiles.hpp"

namespace aprhost::cpu::amx {

Kernels kernels() {
  Kernels kernels = avx512::kernels();
  add_products(kernels);
  kernels.prompt_attend = attend;
  return kernels;
}

}  // namespace aprhost::cpu::amx
