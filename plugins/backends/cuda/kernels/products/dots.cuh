// A warp multiplies one chunk of a tile by up to kRows rows of a slab.
#pragma once

#include <algorithm>

#include "plugins/backends/cuda/kernels/products/slab.cuh"
#include "plugins/backends/cuda/kernels/weights.cuh"

namespace aprhost::cuda {

// Rows go two at a time.
constexpr uint32_t twos_of(uint32_t row_count) { return parts(row_count, 2); }

// Lane 4g + t adds to sums[i][0] the product of side t % 2 of pair g with row 2i + t / 2.
template <Form kForm, uint32_t kRows, uint32_t kTwos>
__device__ __forceinline__ void multiply_floats(const std::byte* chunk, const Slab& slab, uint32_t index,
                                                uint32_t lane, float (&sums)[kTwos][4]) {
  const uint32_t t = lane % 4;
  // The half steps that the registers hold.
  constexpr uint32_t kHalves = kForm == Form::kF32 ? 2 : 4;
#pragma unroll 1
  for (uint32_t first = 0; first < 2 * kChunkSteps; first += kHalves) {
    float4 weights[kHalves][2];
#pragma unroll
    for (uint32_t i = 0; i < kHalves; ++i) load_floats<kForm>(chunk, lane, first + i, weights[i]);
    const float* values = slab.floats() + index * slab.row_count * kChunkValues + 16 * first + 4 * t;
#pragma unroll 1
    for (uint32_t row = 0; row < slab.row_count; ++row, values += kChunkValues) {
      float dots[2] = {};
#pragma unroll
      for (uint32_t i = 0; i < kHalves; ++i) {
        const auto x = load<float4>(values + 16 * i);
#pragma unroll
        for (uint32_t side = 0; side < 2; ++side) {
          const float4 w = weights[i][side];
          dots[side] = fmaf(w.w, x.w, fmaf(w.z, x.z, fmaf(w.y, x.y, fmaf(w.x, x.x, dots[side]))));
        }
      }
      float dot =
          (t % 2 != 0 ? dots[1] : dots[0]) + __shfl_xor_sync(kAllLanes, t % 2 != 0 ? dots[0] : dots[1], 1);
      dot += __shfl_xor_sync(kAllLanes, dot, 2);
#pragma unroll
      for (uint32_t i = 0; i < kTwos; ++i) sums[i][0] += row == 2 * i + t / 2 ? dot : 0;
    }
  }
}

// A sum that starts at the bits of this float is the bits of that float plus the sum.
constexpr float kWhole = 0x1.8p23F;

// Lane 4g + t gets in dots[i] the product of the codes of side i / 2 of pair g with those of row i % 2, in
// one group of step t. `row_codes` is the tensor core's second operand, whose column 2s + r is row r in step
// s.
template <Form kForm>
__device__ __forceinline__ void dot_codes(const QuantizedChunk<kForm>& weights, uint32_t half,
                                          uint2 row_codes, uint32_t lane, float (&dots)[4]) {
  constexpr Layout kLayout = layout_of(kForm);
  // The two sides share their bytes, so the second is the whole byte less the first.
  constexpr bool kTakesBytes = kLayout.bits() == 4 && kLayout.has_minimum;
  constexpr int32_t kWholeBits = 0x4B400000;
  int32_t own[4] = {kWholeBits, kWholeBits, kWholeBits, kWholeBits};
#pragma unroll
  for (uint32_t step = 0; step < kChunkSteps; ++step) {
    const auto codes = [&](uint32_t of_half, uint32_t side) { return weights.codes(step, of_half, side); };
    if constexpr (kLayout.has_groups_of_16()) {
      // The steps share their sums, and each clears the columns of the others. That takes fewer registers.
      ptx::mma_bytes(own, codes(half, 0), codes(half, 1),
                     step != lane / 8 ? 0 : (half == 0 ? row_codes.x : row_codes.y));
    } else {
      // No step waits for another, and a lane keeps the result of its own.
      int32_t all[4] = {kWholeBits, kWholeBits, kWholeBits, kWholeBits};
      if constexpr (kTakesBytes) {
        ptx::mma_unsigned_bytes(
            all, {codes(0, 0), weights.whole_bytes(step, 0), codes(1, 0), weights.whole_bytes(step, 1)},
            row_codes);
      } else {
        ptx::mma_bytes(all, {codes(0, 0), codes(0, 1), codes(1, 0), codes(1, 1)}, row_codes);
      }
#pragma unroll
      for (uint32_t i = 0; i < 4; ++i) own[i] = step == 0 || step == lane % 4 ? all[i] : own[i];
    }
  }
#pragma unroll
  for (uint32_t i = 0; i < 4; ++i) {
    dots[i] = kTakesBytes && i >= 2 ? (__uint_as_float(own[i]) - __uint_as_float(own[i % 2])) * 0x1p-4F
                                    : __uint_as_float(own[i]) - kWhole;
  }
}

// Lane 4g + t adds to sums[n][i] step t of the product of side i / 2 of pair g with row 2n + i % 2. Rows that
// the block does not have repeat its last.
template <Form kForm, uint32_t kRows, uint32_t kTwos>
__device__ __forceinline__ void multiply_codes(const std::byte* chunk, const Slab& slab, uint32_t index,
                                               uint32_t lane, float (&sums)[kTwos][4]) {
  constexpr Layout kLayout = layout_of(kForm);
  constexpr uint32_t kGroups = kLayout.has_groups_of_16() ? 2 : 1;
  const QuantizedChunk<kForm> weights(chunk, lane);
  Factors factors[2][2];
  QuantizedChunk<kForm>::own_factors(chunk, lane, factors);
  const uint32_t t = lane % 4;
#pragma unroll
  for (uint32_t n = 0; n < kTwos; ++n) {
    if (n != 0 && 2 * n >= slab.row_count) break;
    const auto row_at = [&](uint32_t r) {
      return slab.rounded() + index * slab.row_count + at_most(2 * n + r, slab.row_count - 1);
    };
    const uint2 row_codes = row_at(lane / 4 % 2)->codes[lane / 8][t];
    const Terms terms[2] = {row_at(0)->terms[t], row_at(1)->terms[t]};
#pragma unroll
    for (uint32_t half = 0; half < kGroups; ++half) {
      float dots[4];
      dot_codes(weights, half, row_codes, lane, dots);
#pragma unroll
      for (uint32_t i = 0; i < 4; ++i) {
        if (i % 2 >= kRows) continue;
        const Terms& row = terms[i % 2];
        const Factors& side = factors[half][i / 2];
        sums[n][i] = fmaf(side.scale * row.scale, dots[i], sums[n][i]);
        if (kLayout.has_minimum) {
          sums[n][i] = fmaf(side.minimum, kGroups == 2 ? row.half_sums[half] : row.sum, sums[n][i]);
        }
      }
    }
  }
}

template <Form kForm, uint32_t kRows, uint32_t kTwos>
__device__ __forceinline__ void multiply_chunk(const std::byte* chunk, const Slab& slab, uint32_t index,
                                               uint32_t lane, float (&sums)[kTwos][4]) {
  if constexpr (is_float(kForm)) {
    multiply_floats<kForm, kRows>(chunk, slab, index, lane, sums);
  } else {
    multiply_codes<kForm, kRows>(chunk, slab, index, lane, sums);
  }
}

// `out` is the warp's [row][pair][side].
template <Form kForm, uint32_t kRows, uint32_t kTwos>
__device__ __forceinline__ void publish(const float (&sums)[kTwos][4], float* out) {
  const uint32_t lane = ptx::pinned_thread_index() % kLanes;
  const uint32_t t = lane % 4;
#pragma unroll
  for (uint32_t n = 0; n < kTwos; ++n) {
    float sum = sums[n][0];
    if constexpr (!is_float(kForm)) {
      // Lane t collects the four steps of side t % 2 and row t / 2.
      const auto trade = [&](uint32_t mask, float low, float high) {
        return ((t & mask) != 0 ? high : low) +
               __shfl_xor_sync(kAllLanes, (t & mask) != 0 ? low : high, mask);
      };
      const float first = trade(1, sums[n][0], sums[n][2]);
      sum = trade(2, first, kRows == 1 ? first : trade(1, sums[n][1], sums[n][3]));
    }
    out[((2 * n + t / 2) * kTilePairs + lane / 4) * 2 + t % 2] = sum * layout_of(kForm).unit();
  }
}

// The most that any of a product's matrices needs.
template <class Bytes>
uint32_t most_of(const Product& product, Bytes bytes) {
  uint32_t most = 0;
  for (uint32_t i = 0; i < product.segment_count; ++i) most = std::max(most, bytes(product.matrices[i].form));
  return most;
}

// generation_product for one or two rows, whose results may differ in other batches. Returns false, having
// done nothing, for any product that it cannot take.
bool stream_product(Queue& queue, const Product& product);
void load_stream_kernels(uint32_t shared_bytes);

}  // namespace aprhost::cuda
