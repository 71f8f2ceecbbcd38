// What a kernel sees: the built-in names of CUDA C++, and the instructions of the backend's ptx.cuh.
// Those that involve other threads take the line of their call, to tell when threads are at different ones.
#pragma once

#include <cuda_runtime.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "aprhost/sdk/half.hpp"

#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
// The C library declares a function of this name and does not export it.
#define __expf expf

// With the device's alignment, which the sanitizers then check.
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

// Of the running thread. One kernel runs at a time in a process.
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace aprhost::emulation {

uint64_t shuffle_xor(unsigned mask, uint64_t value, unsigned lane_mask, int line);

}  // namespace aprhost::emulation

void __syncthreads(int line = __builtin_LINE());

template <class Number>
Number __shfl_xor_sync(unsigned mask, Number value, unsigned lane_mask, int line = __builtin_LINE()) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = aprhost::emulation::shuffle_xor(mask, bits, lane_mask, line);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class Number>
Number __shfl_sync(unsigned mask, Number value, unsigned lane, int line = __builtin_LINE()) {
  return __shfl_xor_sync(mask, value, (threadIdx.x ^ lane) % 32, line);
}

inline void __syncwarp(int line = __builtin_LINE()) { __shfl_xor_sync(0xFFFFFFFF, 0, 0, line); }

inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  const auto pick = [&](unsigned i) {
    return static_cast<unsigned>(bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  };
  return pick(0) | pick(1) | pick(2) | pick(3);
}

inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
inline float __fdividef(float a, float b) { return a / b; }

// One thread runs at a time.
inline void __threadfence() {}
inline unsigned atomicAdd(unsigned* address, unsigned value) {
  return std::exchange(*address, *address + value);
}

inline int __dp4a(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8)
    sum += static_cast<int8_t>(a >> shift) * static_cast<int8_t>(b >> shift);
  return sum;
}

namespace aprhost::cuda::ptx {

std::byte* shared_memory();
inline uint32_t warp_index() { return threadIdx.x / 32; }
inline uint32_t pinned_thread_index() { return threadIdx.x; }
void await_inputs();
inline void await_earlier_kernels() { await_inputs(); }
inline void admit_next_kernel() {}

// A device ignores a wrong range. Here its ends are read, so that the sanitizer sees them.
inline void prefetch_to_l2(const void* start, uint32_t bytes) {
  const auto* first = static_cast<const volatile uint4*>(start);
  static_cast<void>(first->x +
                    reinterpret_cast<const volatile uint4*>(static_cast<const char*>(start) + bytes)[-1].w);
}

// Until the copy is awaited, NaNs lie there.
void queue_copy(void* to, uint4 value, size_t bytes);
template <class Item>
void start_copy(Item* to, const Item* from) {
  uint4 value = {};
  const Item item = *from;
  std::memcpy(&value, &item, sizeof item);
  std::memset(to, 0xFF, sizeof item);
  queue_copy(to, value, sizeof item);
}
inline void start_passing_copy(uint4* to, const uint4* from) { start_copy(to, from); }
void await_copies();
void commit_copies();
void await_groups(uint32_t pending);
template <uint32_t kPending>
void await_copies_but() {
  await_groups(kPending);
}
uint4 load_matrices(const void* row, int line = __builtin_LINE());
uint4 load_transposed_matrices(const void* row, int line = __builtin_LINE());
inline uint32_t largest_of_warp(uint32_t value, int line = __builtin_LINE()) {
  for (unsigned mask = 1; mask < 32; mask *= 2) {
    if (const uint32_t other = __shfl_xor_sync(0xFFFFFFFF, value, mask, line); other > value) value = other;
  }
  return value;
}
inline bool arrives_last(uint32_t* counter, uint32_t count) {
  *counter = *counter >= count - 1 ? 0 : *counter + 1;
  return *counter == 0;
}

inline float two_to_the(float exponent) { return exponent < -126 ? 0 : std::exp2(exponent); }
inline float widen_half(uint32_t bits) { return sdk::f16_to_float(bits); }
uint32_t round_to_halves(float low, float high);
uint32_t fma_halves(uint32_t a, uint32_t b, uint32_t c);
inline uint32_t repeat_half(uint32_t halves, bool high) {
  return (high ? halves >> 16 : halves & 0xFFFF) * 0x10001;
}
void mma_bytes(int32_t (&c)[4], uint32_t a0, uint32_t a1, uint32_t b, int line = __builtin_LINE());
void mma_bytes(int32_t (&c)[4], uint4 a, uint2 b, int line = __builtin_LINE());
void mma_unsigned_bytes(int32_t (&c)[4], uint4 a, uint2 b, int line = __builtin_LINE());
void mma_tf32(float (&c)[4], uint4 a, uint2 b, int line = __builtin_LINE());
void mma_halves(float (&c)[4], uint4 a, uint2 b, int line = __builtin_LINE());

}  // namespace aprhost::cuda::ptx
