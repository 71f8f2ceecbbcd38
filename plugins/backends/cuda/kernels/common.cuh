// Launching, and the small things that every kernel does. Blocks are one-dimensional and hold whole warps,
// and all 32 lanes take part in every shuffle.
#pragma once

#include <cmath>

#include "plugins/backends/cuda/kernels/kernels.hpp"
#ifdef __CUDACC__
#include "plugins/backends/cuda/kernels/ptx.cuh"
#endif

namespace aprhost::cuda {

constexpr uint32_t kAllLanes = 0xFFFFFFFF;
constexpr uint32_t kInfinityBits = 0x7F800000;

// Lets the blocks of a kernel take up to `bytes` of shared memory.
template <class Arguments>
void allow_shared_bytes(void (*kernel)(Arguments), uint32_t bytes) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(bytes)),
        "reserve shared memory");
}

// A multiprocessor divides its memory between L1 and shared memory only while it is idle. This makes a kernel
// leave all there is for one that starts beside it.
template <class Arguments>
void prefer_shared_memory(void (*kernel)(Arguments)) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, 100),
        "reserve shared memory");
}

// Every thread of `kernel` must call ptx::await_earlier_kernels, since the next kernel awaits only this one.
template <class Arguments>
void launch(Queue& queue, void (*kernel)(Arguments), dim3 grid, uint32_t warp_count, size_t shared_bytes,
            const Arguments& arguments) {
  cudaLaunchAttribute overlap = {};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {};
  config.gridDim = grid;
  config.blockDim = dim3(warp_count * kLanes);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = queue.stream;
  config.attrs = &overlap;
  config.numAttrs = queue.overlaps && queue.follows_kernel ? 1 : 0;
  check(cudaLaunchKernelEx(&config, kernel, arguments), "launch a kernel");
  queue.follows_kernel = true;
}

__device__ __forceinline__ uint32_t lane_index() { return threadIdx.x % kLanes; }

template <class Vector>
__device__ __forceinline__ Vector load(const void* address) {
  return *static_cast<const Vector*>(address);
}

// These combine each aligned group of kCount lanes. All its lanes get the same bits.
template <uint32_t kCount>
__device__ __forceinline__ float sum_of_lanes(float value) {
#pragma unroll
  for (uint32_t mask = 1; mask < kCount; mask *= 2) value += __shfl_xor_sync(kAllLanes, value, mask);
  return value;
}

template <class Number>
__device__ __forceinline__ Number larger(Number a, Number b) {
  return b > a ? b : a;
}

template <uint32_t kCount, class Number>
__device__ __forceinline__ Number largest_of_lanes(Number value) {
#pragma unroll
  for (uint32_t mask = 1; mask < kCount; mask *= 2)
    value = larger(value, __shfl_xor_sync(kAllLanes, value, mask));
  return value;
}

// Magnitudes compare as their bits do, and a NaN is then the largest.
__device__ __forceinline__ uint32_t magnitude_bits(float value) {
  return __float_as_uint(value) & 0x7FFFFFFF;
}
__device__ __forceinline__ uint32_t magnitude_bits(float4 x) {
  return larger(larger(magnitude_bits(x.x), magnitude_bits(x.y)),
                larger(magnitude_bits(x.z), magnitude_bits(x.w)));
}

// The better candidate has the larger key, in the order of aprh_output. No two are equal, and none is zero or
// all ones.
using Key = unsigned long long;

__device__ __forceinline__ Key key_of(float logit, uint32_t token) {
  const uint32_t bits = logit == 0 ? 0 : __float_as_uint(logit);
  uint32_t rank = (bits & 0x80000000) != 0 ? ~bits : bits | 0x80000000;
  if (magnitude_bits(logit) > kInfinityBits) rank = 0xFFFFFFFE;
  return Key{rank} << 32 | ~token;
}

__device__ __forceinline__ float softcap(float x, float cap) { return cap * tanhf(x / cap); }

}  // namespace aprhost::cuda
