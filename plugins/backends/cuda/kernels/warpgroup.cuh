// Hopper's matrix instruction for a warpgroup, which is four adjacent warps. It runs while they go on. Only
// code for sm_90a has it. The tests' emulation has its own version of this file.
#pragma once

#include <cstdint>

namespace aprhost::cuda::ptx {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool kHasWarpgroups = true;
#else
constexpr bool kHasWarpgroups = false;
#endif

// The same, for a kernel that has code for both. Here the emulation follows its device.
__device__ __forceinline__ constexpr bool has_warpgroups() { return kHasWarpgroups; }

// Names rows of 64 halves in shared memory, from an address that is a multiple of 1,024. Piece i of 16 bytes
// of row r lies at place i ^ r % 8. Adding n moves the name on by 16n bytes.
__device__ __forceinline__ uint64_t describe_rows(const void* rows) {
  constexpr uint64_t kSwizzledBy128 = uint64_t{1} << 62;
  constexpr uint64_t kStrides = uint64_t{1024 / 16} << 32 | 1 << 16;
  return kSwizzledBy128 | kStrides | (static_cast<uint32_t>(__cvta_generic_to_shared(rows)) & 0x3FFFF) / 16;
}

// Names matrices of 8 x 8 halves in shared memory, each of 128 adjacent bytes, by the bytes from one to the
// next along the depth of a product and along its columns. Adding works as above.
__device__ __forceinline__ uint64_t describe_matrices(const void* first, uint32_t depth_stride,
                                                      uint32_t column_stride) {
  return uint64_t{column_stride / 16} << 32 | depth_stride / 16 << 16 |
         (static_cast<uint32_t>(__cvta_generic_to_shared(first)) & 0x3FFFF) / 16;
}

// Between a thread's writes to shared memory and the barrier after which products read them.
__device__ __forceinline__ void publish_rows() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Between writing operands to registers and starting their products.
__device__ __forceinline__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// For each warp, mma_halves of `a` with the first 16 halves of each 8 rows of `b`. A row of a matrix
// holds depths, or if it is transposed, columns. Unless the product adds, it replaces the sums.
#define APRHOST_SUMS(n) "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])
template <bool kTransposed = false, bool kAdds = true>
__device__ __forceinline__ void start_product(float (&c)[4][4], uint4 a, uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, "
      "%12, %13, %14, %15}, {%16, %17, %18, %19}, %20, %21, 1, 1, %22;"
      : APRHOST_SUMS(0), APRHOST_SUMS(1), APRHOST_SUMS(2), APRHOST_SUMS(3)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "n"(+kAdds), "n"(+kTransposed));
}

template <bool kTransposed = false, bool kAdds = true>
__device__ __forceinline__ void start_product(float (&c)[8][4], uint4 a, uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, "
      "%12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
      "{%32, %33, %34, %35}, %36, %37, 1, 1, %38;"
      : APRHOST_SUMS(0), APRHOST_SUMS(1), APRHOST_SUMS(2), APRHOST_SUMS(3), APRHOST_SUMS(4), APRHOST_SUMS(5),
        APRHOST_SUMS(6), APRHOST_SUMS(7)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "n"(+kAdds), "n"(+kTransposed));
}

template <bool kTransposed = false, bool kAdds = true>
__device__ __forceinline__ void start_product(float (&c)[16][4], uint4 a, uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, "
      "%11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, "
      "%31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, "
      "%51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, {%64, %65, %66, %67}, %68, %69, 1, "
      "1, %70;"
      : APRHOST_SUMS(0), APRHOST_SUMS(1), APRHOST_SUMS(2), APRHOST_SUMS(3), APRHOST_SUMS(4), APRHOST_SUMS(5),
        APRHOST_SUMS(6), APRHOST_SUMS(7), APRHOST_SUMS(8), APRHOST_SUMS(9), APRHOST_SUMS(10),
        APRHOST_SUMS(11), APRHOST_SUMS(12), APRHOST_SUMS(13), APRHOST_SUMS(14), APRHOST_SUMS(15)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "n"(+kAdds), "n"(+kTransposed));
}
#undef APRHOST_SUMS

// The products started since the last call become a group.
__device__ __forceinline__ void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <uint32_t kPending>
__device__ __forceinline__ void await_products_but() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// A warpgroup gives up all but so many registers of each thread, or waits until it gets so many.
template <uint32_t kCount>
__device__ __forceinline__ void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <uint32_t kCount>
__device__ __forceinline__ void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// The compiler does not use the value before this call.
__device__ __forceinline__ void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
__device__ __forceinline__ void pin(uint4& value) {
  asm volatile("" : "+r"(value.x), "+r"(value.y), "+r"(value.z), "+r"(value.w)::"memory");
}

}  // namespace aprhost::cuda::ptx
