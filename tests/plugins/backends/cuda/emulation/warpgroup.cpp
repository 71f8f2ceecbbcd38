// The products of warpgroup.hpp, which each warp does for itself.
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

void run_product(const StartedProduct& product) {
  const unsigned lane = threadIdx.x % emulation::kWarpLanes;
  for (uint32_t n = 0; n < product.eights; ++n) {
    const uint64_t address = product.rows * 16 + (8 * n + lane / 4) * 128 + lane % 4 * 4;
    mma_halves(product.sums[n], product.a, {swizzled_word(address), swizzled_word(address + 16)});
  }
}

}  // namespace

void queue_product(float (*c)[4], uint32_t eights, uint4 a, uint64_t b) {
  if (blockDim.x % (4 * emulation::kWarpLanes) != 0) emulation::trap("a warpgroup is not whole", 0);
  started_products().loose.push_back({c, eights, a, b});
}

void commit_products() { started_products().groups.push_back(std::exchange(started_products().loose, {})); }

void await_products(uint32_t pending) {
  for (auto& groups = started_products().groups; groups.size() > pending; groups.pop_front()) {
    for (const StartedProduct& product : groups.front()) run_product(product);
  }
}

}  // namespace aprhost::cuda::ptx
