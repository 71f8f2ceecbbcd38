// Every instruction that the kernels ask for by name. The tests' emulation has its own version of this file.
//
// In the matrix instructions, lane 4g + t holds c[0] and c[1] of row g and c[2] and c[3] of row g + 8, in
// columns 2t and 2t + 1. Even registers of `a` hold row g and odd ones row g + 8; `b` holds column g. Turing
// has only the smaller shapes.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

namespace aprhost::cuda::ptx {

// The block's dynamic shared memory. The kernels have no other.
__device__ __forceinline__ std::byte* shared_memory() {
  extern __shared__ __align__(1024) uint4 memory[];
  return reinterpret_cast<std::byte*>(memory);
}

// For a whole warp. Through the shuffle the compiler knows that all lanes agree, and keeps what follows from
// the result in uniform registers.
__device__ __forceinline__ uint32_t warp_index() { return __shfl_sync(0xFFFFFFFF, threadIdx.x / 32, 0); }

// threadIdx.x, but the compiler cannot move what follows from it out of the loops around the call. Done for
// all forms at once, that would take more registers than there are.
__device__ __forceinline__ uint32_t pinned_thread_index() {
  uint32_t index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}

// Returns when all earlier kernels have finished. Before it, a thread must write no global memory and read
// none that a kernel of this step writes.
__device__ __forceinline__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Once every block has called this or ended, the next kernel may start, and run up to its own wait.
__device__ __forceinline__ void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ __forceinline__ void await_inputs() {
  await_earlier_kernels();
  admit_next_kernel();
}

// For a whole warp. The address and the size are multiples of 16.
__device__ __forceinline__ void prefetch_to_l2(const void* start, uint32_t bytes) {
  const size_t address = __cvta_generic_to_global(start);
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x % 32 == 0)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#else
#pragma unroll 1
  for (uint32_t offset = threadIdx.x % 32 * 64; offset < bytes; offset += 32 * 64) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address + offset));
  }
#endif
}

// From global to shared memory. The bytes are there once the same thread has called await_copies.
template <class Item>
__device__ __forceinline__ void start_copy(Item* to, const Item* from) {
#if __CUDA_ARCH__ >= 800
  const auto shared = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  const size_t global = __cvta_generic_to_global(from);
  if constexpr (sizeof(Item) == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared), "l"(global) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(shared), "l"(global), "n"(sizeof(Item))
                 : "memory");
  }
#else
  *to = *from;
#endif
}

// The same for bytes that no other kernel of the step reads. L2 drops those first, and so keeps the values,
// the norms and the kernels' code from one step to the next.
//
// Before CUDA 13.4, ptxas can turn a copy with a policy into an illegal instruction, whose descriptor is an
// odd uniform register. Of those versions, only 13.0 is known to get our kernels right.
__device__ __forceinline__ void start_passing_copy(uint4* to, const uint4* from) {
#if __CUDA_ARCH__ >= 800 && (CUDART_VERSION == 13000 || CUDART_VERSION >= 13040)
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(
                   static_cast<uint32_t>(__cvta_generic_to_shared(to))),
               "l"(__cvta_generic_to_global(from)), "l"(policy)
               : "memory");
#else
  start_copy(to, from);
#endif
}

__device__ __forceinline__ void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// The copies that a thread has started since its last call become a group, which may be empty.
__device__ __forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Awaits a thread's groups of copies, except for the last kPending.
template <uint32_t kPending>
__device__ __forceinline__ void await_copies_but() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

// For a whole warp: four matrices of 8 rows of 16 bytes in shared memory. Lane 8i + r names row r of matrix
// i, and lane 4g + t gets word t of row g of each.
__device__ __forceinline__ uint4 load_matrices(const void* row) {
  uint4 words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(row)))
               : "memory");
  return words;
}

// The same, but lane 4g + t gets half g of rows 2t and 2t + 1.
__device__ __forceinline__ uint4 load_transposed_matrices(const void* row) {
  uint4 words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(row)))
               : "memory");
  return words;
}

// Whether this is the last of `count` calls for a counter in global memory, which starts as zero and is then
// zero again. The last caller sees all that the others saw or wrote before their calls.
__device__ __forceinline__ bool arrives_last(uint32_t* counter, uint32_t count) {
  uint32_t earlier;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(earlier)
               : "l"(__cvta_generic_to_global(counter)), "r"(count - 1)
               : "memory");
  return earlier == count - 1;
}

__device__ __forceinline__ uint32_t largest_of_warp(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(0xFFFFFFFF, value);
#else
  for (uint32_t mask = 1; mask < 32; mask *= 2) value = max(value, __shfl_xor_sync(0xFFFFFFFF, value, mask));
  return value;
#endif
}

// Good to two units in the last place. Results below 2^-126 are zero.
__device__ __forceinline__ float two_to_the(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

// Of the low 16 bits.
__device__ __forceinline__ float widen_half(uint32_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<uint16_t>(bits)));
  return value;
}

__device__ __forceinline__ uint32_t round_to_halves(float low, float high) {
  uint32_t halves;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(halves) : "f"(low), "f"(high));
#else
  asm("{ .reg .f16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2; mov.b32 %0, {low, high}; }"
      : "=r"(halves)
      : "f"(low), "f"(high));
#endif
  return halves;
}

__device__ __forceinline__ uint32_t fma_halves(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

// The low or the high half in both. As an operand of fma_halves it costs no instruction.
__device__ __forceinline__ uint32_t repeat_half(uint32_t halves, bool high) {
  uint32_t result;
  if (high) {
    asm("{ .reg .f16 low, high; mov.b32 {low, high}, %1; mov.b32 %0, {high, high}; }"
        : "=r"(result)
        : "r"(halves));
  } else {
    asm("{ .reg .f16 low, high; mov.b32 {low, high}, %1; mov.b32 %0, {low, low}; }"
        : "=r"(result)
        : "r"(halves));
  }
  return result;
}

// c += a b for signed bytes, 16 x 16 times 16 x 8. Each register holds depths 4t to 4t + 3.
__device__ __forceinline__ void mma_bytes(int32_t (&c)[4], uint32_t a0, uint32_t a1, uint32_t b) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a0), "r"(a1), "r"(b));
#else
  asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+r"(c[0]), "+r"(c[1])
               : "r"(a0), "r"(b));
  asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+r"(c[2]), "+r"(c[3])
               : "r"(a1), "r"(b));
#endif
}

// The same at twice the depth: a.z, a.w and b.y hold the second 16.
__device__ __forceinline__ void mma_bytes(int32_t (&c)[4], uint4 a, uint2 b) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#else
  mma_bytes(c, a.x, a.y, b.x);
  mma_bytes(c, a.z, a.w, b.y);
#endif
}

// The same where `a` has unsigned bytes.
__device__ __forceinline__ void mma_unsigned_bytes(int32_t (&c)[4], uint4 a, uint2 b) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#else
  const auto add = [](int32_t& first, int32_t& second, uint32_t left, uint32_t right) {
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+r"(first), "+r"(second)
                 : "r"(left), "r"(right));
  };
  add(c[0], c[1], a.x, b.x);
  add(c[2], c[3], a.y, b.x);
  add(c[0], c[1], a.z, b.y);
  add(c[2], c[3], a.w, b.y);
#endif
}

// c += a b for f16, 16 x 16 times 16 x 8. a.x, a.y and b.x hold depths 2t and 2t + 1, the others those 8
// later.
__device__ __forceinline__ void mma_halves(float (&c)[4], uint4 a, uint2 b) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#else
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(b.x));
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.z), "r"(a.w), "r"(b.y));
#endif
}

// c += a b for floats whose low 13 bits are ignored, 16 x 8 times 8 x 8. a.x, a.y and b.x hold depth t, the
// others depth t + 4. Turing has no such instruction, so code for it must not get here.
__device__ __forceinline__ void mma_tf32(float (&c)[4], uint4 a, uint2 b) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#else
  __trap();
#endif
}

}  // namespace aprhost::cuda::ptx
