// The products of warpgroup.hpp, which each warp does for itself.
#include <algorithm>
#include <deque>
#include <vector>

#include "tests/plugins/backends/cuda/emulation/grid.hpp"

namespace aprhost::cuda::ptx {
namespace {

struct StartedProduct {
  float (*sums)[4];
  uint32_t eights;
  uint4 a;
  uint64_t rows;
  bool is_transposed;
  bool adds;
};

struct StartedProducts {
  std::deque<std::vector<StartedProduct>> groups;
  std::vector<StartedProduct> loose;
};

StartedProducts& started_products() {
  static StartedProducts of_threads[1024];
  return of_threads[threadIdx.x];
}

// The PTX manual's swizzle by 128 bytes: bits 7 to 9 of an address flip its bits 4 to 6.
uint32_t swizzled_word(uint64_t address) {
  return *reinterpret_cast<const uint32_t*>(shared_memory() + (address ^ (address >> 3 & 0x70)));
}

// The halves at `depth` and the next, of column 8n + `column`. Only matrices have strides.
uint32_t word_of(const StartedProduct& product, uint32_t n, uint32_t column, uint32_t depth) {
  const uint64_t start = product.rows % 0x10000 * 16;
  const uint64_t depth_stride = (product.rows >> 16) % 0x10000 * 16;
  if (depth_stride == 0) return swizzled_word(start + (8 * n + column) * 128 + 2 * depth);
  const auto* matrix = reinterpret_cast<const uint16_t(*)[8]>(
      shared_memory() + start + depth / 8 * depth_stride + n * (product.rows >> 32) * 16);
  const auto half = [&](uint32_t k) -> uint32_t {
    return product.is_transposed ? matrix[k][column] : matrix[column][k];
  };
  return half(depth % 8) | half(depth % 8 + 1) << 16;
}

void run_product(const StartedProduct& product) {
  const unsigned lane = threadIdx.x % emulation::kWarpLanes;
  for (uint32_t n = 0; n < product.eights; ++n) {
    if (!product.adds) std::ranges::fill(product.sums[n], 0.0F);
    mma_halves(
        product.sums[n], product.a,
        {word_of(product, n, lane / 4, lane % 4 * 2), word_of(product, n, lane / 4, lane % 4 * 2 + 8)});
  }
}

}  // namespace

void queue_product(float (*c)[4], uint32_t eights, uint4 a, uint64_t b, bool is_transposed, bool adds) {
  if (blockDim.x % (4 * emulation::kWarpLanes) != 0) emulation::trap("a warpgroup is not whole", 0);
  started_products().loose.push_back({c, eights, a, b, is_transposed, adds});
}

void commit_products() { started_products().groups.push_back(std::exchange(started_products().loose, {})); }

void await_products(uint32_t pending) {
  for (auto& groups = started_products().groups; groups.size() > pending; groups.pop_front()) {
    for (const StartedProduct& product : groups.front()) run_product(product);
  }
}

}  // namespace aprhost::cuda::ptx
