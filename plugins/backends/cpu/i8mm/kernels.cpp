// Quantized products of many rows with smmla, and the neon kernels for all else.
#include "plugins/backends/cpu/dot/products.hpp"
#include "plugins/backends/cpu/i8mm/tile.hpp"

namespace aprhost::cpu::i8mm {
namespace {

// With no more rows than this, arranging the weights for smmla costs more than it saves.
constexpr size_t kFewRows = 4;

const Kernels& neon_kernels() {
  static const Kernels kKernels = neon::kernels();
  return kKernels;
}

template <Form kForm>
void multiply(const Product& product) {
  if (product.row_count <= kFewRows) return neon_kernels().matrix[kForm].multiply(product);
  dot::multiply_staged<I8mm, kForm>(product);
}

}  // namespace

Kernels kernels() {
  Kernels kernels = neon_kernels();
  dot::for_each_form([&]<Form kForm> { kernels.matrix[kForm].multiply = multiply<kForm>; });
  return kernels;
}

}  // namespace aprhost::cpu::i8mm
