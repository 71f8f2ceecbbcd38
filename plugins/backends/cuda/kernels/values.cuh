// How values enter and leave a kernel: the norm before it, and the ops after it.
#pragma once

#include "plugins/backends/cuda/kernels/common.cuh"
#include "plugins/backends/cuda/kernels/products/products.hpp"

namespace aprhost::cuda {

__device__ __forceinline__ const float* row_of(const Input& input, uint32_t row) {
  return input.values + size_t{input.picks != nullptr ? input.picks[row] : row} * stride_of(input.width);
}

struct Moments {
  float mean = 0;
  float gain = 1;
};

// For a whole warp, and an input with a norm.
__device__ __forceinline__ Moments measure(const Input& input, const float* row) {
  Moments moments;
  if (input.norm_bias != nullptr) {
    float sum = 0;
#pragma unroll 4
    for (uint32_t k = 4 * lane_index(); k < input.width; k += kChunkValues) {
      const auto x = load<float4>(row + k);
      sum += (x.x + x.y) + (x.z + x.w);
    }
    moments.mean = sum_of_lanes<kLanes>(sum) / input.width;
  }
  // If the squares overflow, a second round takes them of smaller values.
#pragma unroll 1
  for (uint32_t round = 0; round < 2; ++round) {
    const float shrink = round == 0 ? 1 : 0x1p-80F;
    float squares = 0;
#pragma unroll 4
    for (uint32_t k = 4 * lane_index(); k < input.width; k += kChunkValues) {
      const auto x = load<float4>(row + k);
      const float values[4] = {x.x, x.y, x.z, x.w};
#pragma unroll
      for (uint32_t i = 0; i < 4; ++i) {
        const float centred = k + i < input.width ? (values[i] - moments.mean) * shrink : 0;
        squares = fmaf(centred, centred, squares);
      }
    }
    squares = sum_of_lanes<kLanes>(squares);
    moments.gain = shrink / sqrtf(squares / input.width + input.epsilon * shrink * shrink);
    if (squares != INFINITY) break;
  }
  return moments;
}

__device__ __forceinline__ float sum_of_squares(float4 x) {
  return fmaf(x.x, x.x, x.y * x.y) + fmaf(x.z, x.z, x.w * x.w);
}

// For a whole warp: those of an RMS norm, from the sum of the row's squares unless that has overflowed.
__device__ __forceinline__ Moments rms_moments(const Input& input, const float* row, float squares) {
  return squares != INFINITY ? Moments{0, 1 / sqrtf(squares / input.width + input.epsilon)}
                             : measure(input, row);
}

// For a whole warp: 1 / sqrt(the sum of the squares / `divisor` + epsilon), of values at any address.
__device__ __forceinline__ float gain_of(const float* values, uint32_t count, float divisor, float epsilon) {
  float gain = 0;
#pragma unroll 1
  for (uint32_t round = 0; round < 2; ++round) {
    const float shrink = round == 0 ? 1 : 0x1p-80F;
    float squares = 0;
    for (uint32_t i = lane_index(); i < count; i += kLanes)
      squares = fmaf(values[i] * shrink, values[i] * shrink, squares);
    squares = sum_of_lanes<kLanes>(squares);
    gain = shrink / sqrtf(squares / divisor + epsilon * shrink * shrink);
    if (squares != INFINITY) break;
  }
  return gain;
}

// Columns k to k + 3 of a row, after the norm if there is one.
__device__ __forceinline__ float4 normed_quad(const Input& input, float4 x, Moments moments, uint32_t k) {
  if (input.norm_scale == nullptr) return x;
  const auto scale = load<float4>(input.norm_scale + k);
  const float4 bias = input.norm_bias != nullptr ? load<float4>(input.norm_bias + k) : float4{0, 0, 0, 0};
  const auto normed = [&](float value, float s, float b) {
    return fmaf((value - moments.mean) * moments.gain, s, b);
  };
  return {normed(x.x, scale.x, bias.x), normed(x.y, scale.y, bias.y), normed(x.z, scale.z, bias.z),
          normed(x.w, scale.w, bias.w)};
}

__device__ __forceinline__ float4 read_quad(const Input& input, const float* row, Moments moments,
                                            uint32_t k) {
  return normed_quad(input, load<float4>(row + k), moments, k);
}

__device__ __forceinline__ float activate(Activation activation, float parameter, float x) {
  if (activation == Activation::kNone) return x;
  if (activation == Activation::kScale) return x * parameter;
  if (activation == Activation::kSoftcap) return softcap(x, parameter);
  // (1 + tanh u) / 2 is the sigmoid of 2u.
  const float argument =
      activation == Activation::kGeluTanh ? 1.5957691216F * fmaf(0.044715F * x * x, x, x) : x;
  return (activation == Activation::kSigmoid ? 1 : x) / (1 + expf(-argument));
}

// Where a result goes: an index into `out`, or else into the cache's halves.
__device__ __forceinline__ size_t index_of(const Finish& finish, const Row* rows, uint32_t row,
                                           uint32_t column) {
  if (finish.out != nullptr) return size_t{row} * stride_of(finish.width) + column;
  const Cache& cache = finish.cache;
  return rows[row].pages[cache.kind] * cache.page_values() +
         cache.offset(rows[row].position % kPageSlots, column);
}

__device__ __forceinline__ float residual_at(const Finish& finish, size_t index) {
  return finish.residual != nullptr ? finish.residual[index] : -0.0F;
}

__device__ __forceinline__ void store_at(const Finish& finish, size_t index, float residual, float value) {
  if (finish.out == nullptr) {
    finish.cache.halves()[index] =
        static_cast<uint16_t>(ptx::round_to_halves(finish.cache.to_stored(value), 0));
    return;
  }
  if (finish.multiplier != nullptr) value *= finish.multiplier[index];
  finish.out[index] = value + residual;
}

__device__ __forceinline__ void store_result(const Finish& finish, const Row* rows, uint32_t row,
                                             uint32_t column, float value) {
  const size_t index = index_of(finish, rows, row, column);
  store_at(finish, index, residual_at(finish, index), value);
}

// All that a pair needs besides its sums. It is read in stages, so that no load is waited for at the end.
class Ending {
 public:
  // One that stores nothing.
  Ending() = default;

  // May come before ptx::await_inputs. Pairs past the width, which fill the last tile, are dropped.
  __device__ __forceinline__ Ending(const Finish& finish, const Row* rows, uint32_t row, uint32_t pair) {
    if (pair >= pair_count(finish.width, finish.distance)) return;
    const uint32_t first = first_of_pair(pair, finish.distance);
    const uint32_t second = first + finish.distance;
    if (finish.biases[0] != nullptr) biases_.x = finish.biases[0][first];
    if (finish.biases[1] != nullptr) biases_.y = finish.biases[1][second];
    if (finish.angles != nullptr) angle_ = row * stride_of(2 * finish.distance) + pair % finish.distance;
    index_ = index_of(finish, rows, row, first);
    gap_ = second < finish.width ? index_of(finish, rows, row, second) - index_ : 0;
  }

  __device__ __forceinline__ void read_inputs(const Finish& finish) {
    each_input(finish, [](float* to, const float* from) { *to = *from; });
  }
  // The same for an ending in shared memory, which is complete after ptx::await_copies.
  __device__ __forceinline__ void request_inputs(const Finish& finish) {
    each_input(finish, [](float* to, const float* from) { ptx::start_copy(to, from); });
  }

  __device__ __forceinline__ void store(const Finish& finish, float2 sums) const {
    if (gap_ == kDropped) return;
    float a = sums.x + biases_.x;
    float b = sums.y + biases_.y;
    if (finish.activation != Activation::kNone) {
      a = activate(finish.activation, finish.parameter, a);
      if (finish.distance != 0) b = activate(finish.activation, finish.parameter, b);
    }
    if (finish.distance == 0) a *= b;
    float2 residuals = inputs_;
    if (finish.angles != nullptr) {
      const float turned = fmaf(a, inputs_.x, -b * inputs_.y);
      b = fmaf(a, inputs_.y, b * inputs_.x);
      a = turned;
      residuals = {-0.0F, -0.0F};
    }
    store_at(finish, index_, residuals.x, a);
    if (gap_ != 0) store_at(finish, index_ + gap_, residuals.y, b);
  }

 private:
  static constexpr uint32_t kDropped = 0xFFFFFFFF;

  template <class Copy>
  __device__ __forceinline__ void each_input(const Finish& finish, Copy copy) {
    if (gap_ == kDropped || (finish.angles == nullptr && finish.residual == nullptr)) return;
    const float* first = finish.angles != nullptr ? finish.angles + angle_ : finish.residual + index_;
    copy(&inputs_.x, first);
    copy(&inputs_.y, first + (finish.angles != nullptr ? finish.distance : gap_));
  }

  size_t index_ = 0;
  uint32_t angle_ = 0;
  uint32_t gap_ = kDropped;  // From the first result to the second. Zero if there is only one.
  float2 biases_ = {-0.0F, -0.0F};
  float2 inputs_ = {-0.0F, -0.0F};  // The cosine and the sine, or else the residuals.
};

constexpr uint32_t pass_count(const Product& product, uint32_t pass_rows) {
  return product.passes != nullptr ? product.pass_count : parts(product.row_count, pass_rows);
}

// Experts are chosen in the same step, so for them this may have to await the inputs.
__device__ __forceinline__ Pass pass_of(const Product& product, uint32_t index, uint32_t pass_rows) {
  if (product.passes == nullptr)
    return {index * pass_rows, at_most(product.row_count - index * pass_rows, pass_rows), 0};
  if (!product.has_old_passes) ptx::await_inputs();
  return product.passes[index];
}

// Which matrix of a product a block works on. The blocks of one follow those of the one before.
struct Share {
  uint32_t segment;
  uint32_t first_tile;
};

__device__ __forceinline__ Share share_of(const Product& product, uint32_t block, uint32_t block_tiles) {
  uint32_t segment = 0;
  uint32_t first_tile = block * block_tiles;
  while (first_tile >= product.matrices[segment].tile_count) {
    first_tile -= parts(product.matrices[segment++].tile_count, block_tiles) * block_tiles;
  }
  return {segment, first_tile};
}

inline uint32_t block_count(const Product& product, uint32_t block_tiles) {
  uint32_t count = 0;
  for (uint32_t i = 0; i < product.segment_count; ++i)
    count += parts(product.matrices[i].tile_count, block_tiles);
  return count;
}

}  // namespace aprhost::cuda
