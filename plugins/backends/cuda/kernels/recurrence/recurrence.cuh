// What the kernels of the ops with a state share: the convolution's window, the gates, and the norms.
#pragma once

#include "plugins/backends/cuda/kernels/recurrence/recurrence.hpp"
#include "plugins/backends/cuda/kernels/values.cuh"
#include "plugins/backends/shared/delta.hpp"

namespace aprhost::cuda {

using backends::kDeltaNormSize;
using backends::kDeltaTaps;

constexpr uint32_t kUsualDepth = 128;  // The size of keys that the kernels are made for.

// Among all the slots.
__device__ __forceinline__ size_t window_index(const Convolution& convolution, uint32_t slot, uint32_t age,
                                               uint32_t column) {
  return slot * convolution.states.slot_values + ((convolution.taps - 1 - age) * convolution.width + column);
}

// The input `age` positions before a row. It may lie in the state that the row's run starts from.
__device__ __forceinline__ float earlier_input(const Convolution& convolution, const Row* rows, uint32_t row,
                                               uint32_t age, uint32_t column) {
  const uint32_t offset = rows[row].run_offset;
  const uint32_t slot = rows[row].start_state;
  const bool is_in_batch = age <= offset;
  // Without a branch, so that several can be on their way.
  const float* values = is_in_batch ? convolution.x : convolution.states.values;
  const size_t index = is_in_batch ? size_t{row - age} * stride_of(convolution.width) + column
                                   : window_index(convolution, slot, age - offset, column);
  return is_in_batch || slot != APRH_NO_STATE ? values[index] : 0;
}

// Whether a row's state replaces the one that its run starts from, and so has to wait for all who read that.
__device__ __forceinline__ bool saves_in_place(const Row& row) {
  return row.end_state != APRH_NO_STATE && row.end_state == row.start_state;
}

// For a row with an end state. The oldest input goes first, so that it also works in place.
__device__ __forceinline__ void save_window(const Convolution& convolution, const Row* rows, uint32_t row,
                                            uint32_t column) {
#pragma unroll 1
  for (uint32_t age = convolution.taps - 1; age != 0; --age) {
    convolution.states.values[window_index(convolution, rows[row].end_state, age, column)] =
        earlier_input(convolution, rows, row, age - 1, column);
  }
}

// A little less exact than `activate`, but without the branches of an exact quotient.
__device__ __forceinline__ float quick_sigmoid(float x) {
  return __fdividef(1, 1 + ptx::two_to_the(-1.4426950409F * x));
}

// One column of the convolution in a Delta.
class ConvolutionWindow {
 public:
  // As it is before `row`.
  __device__ __forceinline__ void load(const Convolution& convolution, const Row* rows, uint32_t row,
                                       uint32_t column) {
    weights_ = cuda::load<float4>(convolution.weights + size_t{column} * kDeltaTaps);
#pragma unroll
    for (uint32_t i = 0; i < kKept; ++i) inputs_[i] = earlier_input(convolution, rows, row, i + 1, column);
  }

  __device__ __forceinline__ float push(float x) {
    const float sum = fmaf(weights_.z, inputs_[0],
                           fmaf(weights_.y, inputs_[1], fmaf(weights_.x, inputs_[2], weights_.w * x)));
    inputs_[2] = inputs_[1];
    inputs_[1] = inputs_[0];
    inputs_[0] = x;
    return sum * quick_sigmoid(sum);
  }

  __device__ __forceinline__ void save(const Convolution& convolution, uint32_t slot, uint32_t column) const {
#pragma unroll
    for (uint32_t i = 0; i < kKept; ++i)
      convolution.states.values[window_index(convolution, slot, i + 1, column)] = inputs_[i];
  }

 private:
  static constexpr uint32_t kKept = kDeltaTaps - 1;
  static_assert(kKept == 3);

  float4 weights_ = {0, 0, 0, 0};
  float inputs_[kKept] = {};  // The newest first.
};

__device__ __forceinline__ bool is_finite_value(float value) { return magnitude_bits(value) < kInfinityBits; }

// `a` has its bias.
__device__ __forceinline__ float log_decay_of(float rate, float a) {
  return rate * (larger(a, 0.0F) + log1pf(expf(-fabsf(a))));
}

// 1 / sqrt(the sum of the squares * `weight` + epsilon), of what each group of kLaneCount lanes holds. It is
// above zero if all of that is finite.
template <uint32_t kLaneCount, uint32_t kCount>
__device__ __forceinline__ float gain_of_lanes(const float (&values)[kCount], float weight, float epsilon) {
  constexpr float kShrink = 0x1p-80F;
  float squares = 0;
  float shrunk_squares = 0;  // For when the others overflow.
#pragma unroll
  for (const float value : values) {
    squares = fmaf(value, value, squares);
    shrunk_squares = fmaf(value * kShrink, value * kShrink, shrunk_squares);
  }
  squares = sum_of_lanes<kLaneCount>(squares);
  shrunk_squares = sum_of_lanes<kLaneCount>(shrunk_squares);
  const bool is_huge = squares == INFINITY;
  return (is_huge ? kShrink : 1) * rsqrtf(is_huge ? shrunk_squares * weight : fmaf(squares, weight, epsilon));
}

__device__ __forceinline__ size_t result_index(const Delta& delta, uint32_t row, uint32_t head,
                                               uint32_t column) {
  return size_t{row} * stride_of(delta.head_count * delta.value_size) + head * delta.value_size + column;
}

__device__ __forceinline__ float* state_of(const Delta& delta, uint32_t slot, uint32_t head) {
  return delta.states.values + slot * delta.states.slot_values +
         size_t{head} * delta.key_size * delta.value_size;
}

}  // namespace aprhost::cuda
