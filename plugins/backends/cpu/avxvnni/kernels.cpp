// Quantized products with vpdpbusd, and the avx2 kernels for all else.
#include "plugins/backends/cpu/avxvnni/vectors.hpp"

namespace aprhost::cpu::avxvnni {

Kernels kernels() {
  Kernels kernels = avx2::kernels();
  add_quantized(kernels);
  return kernels;
}

}  // namespace aprhost::cpu::avxvnni
