// Matrix products with 22 bits on the tensor cores. Each value is an f16, plus 2^-11 times another. It may be
// up to 65,504, and keeps all its bits down to 2^-14.
#pragma once

#include "plugins/backends/cuda/kernels/common.cuh"

namespace aprhost::cuda {

constexpr float kLowHalfGain = 2048;

// Two values.
struct SplitPair {
  __device__ __forceinline__ SplitPair(float even, float odd)
      : high(ptx::round_to_halves(even, odd)),
        low(ptx::round_to_halves((even - ptx::widen_half(high)) * kLowHalfGain,
                                 (odd - ptx::widen_half(high >> 16)) * kLowHalfGain)) {}

  uint32_t high;
  uint32_t low;
};

// 16 x 16, as ptx::mma_halves takes it.
struct SplitLeft {
  uint4 high;
  uint4 low;
};

// From two results of 16 x 8.
__device__ __forceinline__ SplitLeft split_left(float4 first, float4 second) {
  const SplitPair pairs[4] = {
      {first.x, first.y}, {first.z, first.w}, {second.x, second.y}, {second.z, second.w}};
  return {{pairs[0].high, pairs[1].high, pairs[2].high, pairs[3].high},
          {pairs[0].low, pairs[1].low, pairs[2].low, pairs[3].low}};
}

// The factors are for a whole warp, from a matrix in shared memory.
template <uint32_t kRowCount, uint32_t kWidth>
struct alignas(16) SplitMatrix {
  __device__ __forceinline__ SplitLeft left(uint32_t row, uint32_t column) const {
    const uint16_t* own = &halves[row + lane_index() % 16][column + lane_index() / 16 * 8];
    return {ptx::load_matrices(own), ptx::load_matrices(own + kWidth)};
  }
  // 16 rows of 8 columns: the high halves and then the low ones.
  __device__ __forceinline__ uint4 right(uint32_t row, uint32_t column) const {
    return ptx::load_transposed_matrices(
        &halves[row + lane_index() % 16][column + lane_index() / 16 * kWidth]);
  }
  // The same of 8 rows of 16 columns, transposed.
  __device__ __forceinline__ uint4 transposed_right(uint32_t row, uint32_t column) const {
    const uint32_t lane = lane_index();
    return ptx::load_matrices(&halves[row + lane % 8][column + lane / 8 % 2 * 8 + lane / 16 * kWidth]);
  }

  // A row has its high halves, its low ones, and padding that avoids bank conflicts.
  uint16_t halves[kRowCount][2 * kWidth + 8];
};

// A result of 16 x 8.
class SplitSums {
 public:
  __device__ __forceinline__ void add(const SplitLeft& left, uint4 right) {
    ptx::mma_halves(low_, left.high, {right.z, right.w});
    ptx::mma_halves(high_, left.high, {right.x, right.y});
    ptx::mma_halves(low_, left.low, {right.x, right.y});
  }

  __device__ __forceinline__ float4 total() const {
    const auto sum = [&](uint32_t i) { return fmaf(low_[i], 1 / kLowHalfGain, high_[i]); };
    return {sum(0), sum(1), sum(2), sum(3)};
  }

 private:
  float high_[4] = {};
  float low_[4] = {};
};

}  // namespace aprhost::cuda
