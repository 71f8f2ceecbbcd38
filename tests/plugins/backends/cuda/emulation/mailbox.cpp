// Copies that a whole warp orders.
#include <unordered_map>

#include "tests/plugins/backends/cuda/emulation/grid.hpp"

namespace aprhost::cuda::ptx {
namespace {

struct Order {
  std::byte* to;
  const std::byte* from;
  uint32_t bytes;
  bool is_pending;
};

std::unordered_map<const Mailbox*, Order> orders;

// Runs `body` on one lane, when all have come and before any goes on.
template <class Body>
void once_for_warp(int line, Body body) {
  __syncwarp(line);
  if (threadIdx.x % emulation::kWarpLanes == 0) body();
  __syncwarp(line);
}

}  // namespace

void Mailbox::open() {
  delivered_count_ = 0;
  orders.erase(this);
}

void Mailbox::order(std::byte* to, const std::byte* from, uint32_t bytes, int line) {
  once_for_warp(line, [&] {
    if ((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from) | bytes) % 16 != 0)
      emulation::trap("a warp's copy is misaligned", line);
    if (orders[this].is_pending) emulation::trap("a mailbox has two copies under way", line);
    std::memset(to, 0xFF, bytes);
    orders[this] = {to, from, bytes, true};
  });
}

void Mailbox::await(uint32_t parity, int line) {
  once_for_warp(line, [&] {
    Order& awaited = orders[this];
    if (!awaited.is_pending || delivered_count_++ % 2 != parity)
      emulation::trap("a warp waits for a copy that never comes", line);
    std::memcpy(awaited.to, awaited.from, awaited.bytes);
    awaited.is_pending = false;
  });
}

}  // namespace aprhost::cuda::ptx
