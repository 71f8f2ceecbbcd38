// The instructions of the backend's warpgroup.cuh. A product reads its rows and changes its sums only when it
// is awaited, so rows that are overwritten too early, and sums that are used too early, give wrong results.
#pragma once

#include "tests/plugins/backends/cuda/emulation/device.hpp"

namespace aprhost::cuda::ptx {

constexpr bool kHasWarpgroups = true;

inline bool device_has_warpgroups = false;  // Each launch sets it.
inline bool has_warpgroups() { return device_has_warpgroups; }

inline uint64_t describe_matrices(const void* first, uint32_t depth_stride, uint32_t column_stride) {
  return uint64_t{column_stride / 16} << 32 | depth_stride / 16 << 16 |
         (static_cast<const std::byte*>(first) - shared_memory()) / 16;
}
inline uint64_t describe_rows(const void* rows) { return describe_matrices(rows, 0, 0); }
inline void publish_rows() {}
inline void begin_products() {}

void queue_product(float (*c)[4], uint32_t eights, uint4 a, uint64_t b, bool is_transposed, bool adds);
template <bool kTransposed = false, bool kAdds = true, uint32_t kEights>
void start_product(float (&c)[kEights][4], uint4 a, uint64_t b) {
  queue_product(c, kEights, a, b, kTransposed, kAdds);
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
