// The norm and the rope of a head. A warp takes it a chunk at a time, and a lane four adjacent columns.
#pragma once

#include "plugins/backends/cuda/kernels/attention/attention.hpp"
#include "plugins/backends/cuda/kernels/common.cuh"

namespace aprhost::cuda {

// A lane's columns of one chunk. Those past the head are zero.
class HeadQuad {
 public:
  HeadQuad() = default;

  // May come before ptx::await_inputs.
  __device__ __forceinline__ HeadQuad(const HeadSource& source, uint32_t row, uint32_t head, uint32_t chunk)
      : values_(source.values + size_t{row} * stride_of(source.width) + head * source.size),
        angles_(source.angles + size_t{row} * stride_of(2 * source.pair_count)),
        column_(chunk * kChunkValues + 4 * lane_index()),
        size_(source.size),
        pair_count_(source.pair_count) {
    if (source.norm_scale != nullptr) gather(source.norm_scale, own_scales_, other_scales_, false);
  }

  // All that is left to read, at once.
  __device__ __forceinline__ void read() { gather(values_, own_, others_, true); }

  __device__ __forceinline__ float add_squares(float sum, float shrink) const {
#pragma unroll
    for (const float value : own_.of) sum = fmaf(value * shrink, value * shrink, sum);
    return sum;
  }

  __device__ __forceinline__ float4 finished(float gain) const {
    float values[4];
#pragma unroll
    for (uint32_t i = 0; i < 4; ++i) {
      values[i] = own_.of[i] * gain * own_scales_.of[i];
      const float other = others_.of[i] * gain * other_scales_.of[i];
      if (column_ + i < 2 * pair_count_)
        values[i] =
            fmaf(values[i], cosines_.of[i], (column_ + i < pair_count_ ? -other : other) * sines_.of[i]);
    }
    return {values[0], values[1], values[2], values[3]};
  }

 private:
  struct Four {
    float of[4];

    __device__ __forceinline__ void set(uint32_t i, float value) { of[i] = value; }
    __device__ __forceinline__ void set(uint32_t, float4 x) { *this = {{x.x, x.y, x.z, x.w}}; }
  };

  template <class Item>
  __device__ __forceinline__ void gather_item(const float* head, Four& own, Four& others, bool with_angles,
                                              uint32_t i) {
    const uint32_t column = column_ + i;
    const uint32_t pair = column < pair_count_ ? column : column - pair_count_;
    const bool turns = column < 2 * pair_count_;
    if (column < size_) own.set(i, load<Item>(head + column));
    if (turns) others.set(i, load<Item>(head + (column < pair_count_ ? column + pair_count_ : pair)));
    if (turns && with_angles) cosines_.set(i, load<Item>(angles_ + pair));
    if (turns && with_angles) sines_.set(i, load<Item>(angles_ + pair_count_ + pair));
  }

  __device__ __forceinline__ void gather(const float* head, Four& own, Four& others, bool with_angles) {
    if ((size_ | pair_count_) % 4 == 0) return gather_item<float4>(head, own, others, with_angles, 0);
#pragma unroll
    for (uint32_t i = 0; i < 4; ++i) gather_item<float>(head, own, others, with_angles, i);
  }

  const float* values_ = nullptr;
  const float* angles_ = nullptr;
  uint32_t column_ = 0;
  uint32_t size_ = 0;
  uint32_t pair_count_ = 0;
  Four own_ = {};
  Four own_scales_ = {{1, 1, 1, 1}};
  Four others_ = {};  // What the rope pairs them with.
  Four other_scales_ = {{1, 1, 1, 1}};
  Four cosines_ = {};
  Four sines_ = {};
};

// For a whole warp: the factor of a head's norm. `squares` sums those of the lane's columns, each times its
// argument. If they overflow, a second round takes them of smaller values.
template <class Squares>
__device__ __forceinline__ float head_gain(const HeadSource& source, Squares squares) {
  if (source.norm_scale == nullptr) return 1;
  float shrink = 1;
  float sum = sum_of_lanes<kLanes>(squares(shrink));
  if (sum == INFINITY) {
    shrink = 0x1p-80F;
    sum = sum_of_lanes<kLanes>(squares(shrink));
  }
  return shrink * rsqrtf(__fdividef(sum, source.size) + source.epsilon * shrink * shrink);
}

// As a cache of f16 holds them.
__device__ __forceinline__ uint2 stored_halves(const Cache& cache, float4 x) {
  return {ptx::round_to_halves(cache.to_stored(x.x), cache.to_stored(x.y)),
          ptx::round_to_halves(cache.to_stored(x.z), cache.to_stored(x.w))};
}

}  // namespace aprhost::cuda
