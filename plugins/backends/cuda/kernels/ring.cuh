// The weights that one warp multiplies, which stream through a few slots of shared memory.
#pragma once

#include "plugins/backends/cuda/kernels/common.cuh"

namespace aprhost::cuda {

constexpr uint32_t kRingSlots = 2;

// All of it is for a whole warp.
class Ring {
 public:
  // Where the slots lie in shared memory. Each call is told anew, since the products need the registers.
  struct Slots {
    uint32_t offset;
    uint32_t bytes;  // Of each.
  };

  // Orders the first of `bytes` bytes.
  __device__ __forceinline__ Ring(const std::byte* source, uint32_t bytes, Slots slots)
      : next_(source), unordered_(bytes) {
#pragma unroll 1
    for (uint32_t slot = 0; slot < kRingSlots; ++slot) order(slots, slot);
  }

  __device__ __forceinline__ uint32_t unordered_bytes() const { return unordered_; }

  // Waits for the oldest slot.
  __device__ __forceinline__ const std::byte* front(Slots slots) {
    ptx::await_copies_but<kRingSlots - 1>();
    __syncwarp();
    return ptx::shared_memory() + slots.offset + turn_ % kRingSlots * slots.bytes;
  }

  // Gives it to the next bytes.
  __device__ __forceinline__ void pop(Slots slots) {
    __syncwarp();
    order(slots, turn_++ % kRingSlots);
  }

 private:
  __device__ __forceinline__ void order(Slots slots, uint32_t slot) {
    const uint32_t bytes = at_most(unordered_, slots.bytes);
    std::byte* to = ptx::shared_memory() + slots.offset + slot * slots.bytes;
    constexpr uint32_t kWarpBytes = kLanes * sizeof(uint4);
#pragma unroll 1
    for (uint32_t first = ptx::pinned_thread_index() % kLanes * sizeof(uint4); first < bytes;
         first += 4 * kWarpBytes) {
#pragma unroll
      for (uint32_t i = 0; i < 4; ++i) {
        if (first + i * kWarpBytes < bytes)
          ptx::start_copy(reinterpret_cast<uint4*>(to + first) + i * kLanes,
                          reinterpret_cast<const uint4*>(next_ + first) + i * kLanes);
      }
    }
    ptx::commit_copies();
    next_ += bytes;
    unordered_ -= bytes;
  }

  const std::byte* next_;
  uint32_t unordered_;
  uint32_t turn_ = 0;
};

}  // namespace aprhost::cuda
