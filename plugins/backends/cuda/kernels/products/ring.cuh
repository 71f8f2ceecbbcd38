// The weights that one warp multiplies, which stream through two slots of shared memory.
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

  // Orders the first of `bytes` bytes, but no more than `pace_bytes` at a time.
  __device__ __forceinline__ Ring(const std::byte* source, uint32_t bytes, Slots slots, uint32_t pace_bytes)
      : next_(source), unordered_(bytes) {
    const uint32_t end = at_most(bytes, kRingSlots * slots.bytes);
#pragma unroll 1
    for (uint32_t done = 0; done < end; done += pace_bytes) {
      ptx::await_copies();
      order(slots.offset + done, at_most(end - done, pace_bytes));
    }
  }

  __device__ __forceinline__ uint32_t unordered_bytes() const { return unordered_; }

  // Asks L2 for some of the bytes that have no slot yet.
  __device__ __forceinline__ void prefetch(uint32_t first, uint32_t bytes) const {
    if (first < unordered_ && bytes != 0)
      ptx::prefetch_to_l2(next_ + first, at_most(bytes, unordered_ - first));
  }

  // Waits for the older slot. The block has awaited the first two.
  __device__ __forceinline__ const std::byte* front(Slots slots) {
    ptx::await_copies_but<kRingSlots - 1>();
    __syncwarp();
    return ptx::shared_memory() + slots.offset + slot_ * slots.bytes;
  }

  // Gives it to the next bytes.
  __device__ __forceinline__ void pop(Slots slots) {
    if (unordered_ != 0) {
      __syncwarp();
      order(slots.offset + slot_ * slots.bytes, at_most(unordered_, slots.bytes));
    }
    ptx::commit_copies();
    slot_ ^= 1;
  }

 private:
  __device__ __forceinline__ void order(uint32_t offset, uint32_t bytes) {
    constexpr uint32_t kWarpBytes = kLanes * sizeof(uint4);
#pragma unroll 1
    for (uint32_t first = ptx::pinned_thread_index() % kLanes * sizeof(uint4); first < bytes;
         first += 4 * kWarpBytes) {
      auto* to = reinterpret_cast<uint4*>(ptx::shared_memory() + offset + first);
      const auto* from = reinterpret_cast<const uint4*>(next_ + first);
#pragma unroll
      for (uint32_t i = 0; i < 4; ++i) {
        if (first + i * kWarpBytes < bytes) ptx::start_passing_copy(to + i * kLanes, from + i * kLanes);
      }
    }
    next_ += bytes;
    unordered_ -= bytes;
  }

  const std::byte* next_;
  uint32_t unordered_;
  uint32_t slot_ = 0;
};

}  // namespace aprhost::cuda
