// The instructions of the backend's warpgroup.cuh. A product reads its rows and changes its sums only when it
// is awaited, so rows that are overwritten too early, and sums that are used too early, give wrong results.
#pragma once

#include "tests/plugins/backends/cuda/emulation/device.hpp"

namespace aprhost::cuda::ptx {

constexpr bool kHasWarpgroups = true;

inline uint64_t describe_rows(const void* rows) {
  return (static_cast<const std::byte*>(rows) - shared_memory()) / 16;
}
inline void publish_rows() {}
inline void begin_products() {}

void queue_product(float (*c)[4], uint32_t eights, uint4 a, uint64_t b);
template <uint32_t kEights>
void start_product(float (&c)[kEights][4], uint4 a, uint64_t b) {
  queue_product(c, kEights, a, b);
}
void commit_products();
void await_products(uint32_t pending);
template <uint32_t kPending>
void await_products_but() {
  await_products(kPending);
}

template <uint32_t kCount>
void lower_registers() {}
template <uint32_t kCount>
void raise_registers() {}
template <class Value>
void pin(Value&) {}

}  // namespace aprhost::cuda::ptx
