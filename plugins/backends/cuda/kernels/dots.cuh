// A warp multiplies one chunk of a tile by up to 2 * kTwos rows of a slab.
#pragma once

#include "plugins/backends/cuda/kernels/slab.cuh"
#include "plugins/backends/cuda/kernels/weights.cuh"

namespace aprhost::cuda {

// Lane 4g + t adds to sums[i][0] the product of side t % 2 of pair g with row 2i + t / 2.
template <Form kForm, uint32_t kTwos>
__device__ __forceinline__ void multiply_floats(const std::byte* chunk, const Slab& slab, uint32_t index,
                                                uint32_t lane, float (&sums)[kTwos][4]) {
  const uint32_t t = lane % 4;
#pragma unroll 1
  for (uint32_t first = 0; first < 2 * kChunkSteps; first += 4) {
    float4 weights[4][2];
#pragma unroll
    for (uint32_t i = 0; i < 4; ++i) load_floats<kForm>(chunk, lane, first + i, weights[i]);
    const float* values = slab.floats() + index * kChunkValues + 16 * first + 4 * t;
#pragma unroll 1
    for (uint32_t row = 0; row < slab.row_count; ++row, values += slab.chunk_count * kChunkValues) {
      float dots[2] = {};
#pragma unroll
      for (uint32_t i = 0; i < 4; ++i) {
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

// Lane 4g + t adds to sums[n][i] step t of the product of side i / 2 of pair g with row 2n + i % 2. For that,
// column 2s + r of the tensor core's second operand is row r in step s, and zeros in the other steps. Rows
// that the block does not have repeat its last.
template <Form kForm, uint32_t kTwos>
__device__ __forceinline__ void multiply_codes(const std::byte* chunk, const Slab& slab, uint32_t index,
                                               uint32_t lane, float (&sums)[kTwos][4]) {
  constexpr Layout kLayout = layout_of(kForm);
  constexpr uint32_t kGroups = kLayout.has_groups_of_16() ? 2 : 1;
  // A sum that starts at the bits of this float is the bits of that float plus the sum.
  constexpr float kWhole = 0x1.8p23F;
  constexpr int32_t kWholeBits = 0x4B400000;
  const QuantizedChunk<kForm> weights(chunk, lane);
  Factors factors[2][2];
  QuantizedChunk<kForm>::own_factors(chunk, lane, factors);
  const uint32_t t = lane % 4;
  const uint32_t own_step = lane / 8;
#pragma unroll
  for (uint32_t n = 0; n < kTwos; ++n) {
    if (n != 0 && 2 * n >= slab.row_count) break;
    const auto row_at = [&](uint32_t r) {
      return slab.rounded() + index * slab.row_count + at_most(2 * n + r, slab.row_count - 1);
    };
    const uint2 own = row_at(lane / 4 % 2)->codes[own_step][t];
    const Terms terms[2] = {row_at(0)->terms[t], row_at(1)->terms[t]};
#pragma unroll
    for (uint32_t half = 0; half < kGroups; ++half) {
      int32_t dots[4] = {kWholeBits, kWholeBits, kWholeBits, kWholeBits};
#pragma unroll
      for (uint32_t step = 0; step < kChunkSteps; ++step) {
        const uint2 codes = step == own_step ? own : uint2{0, 0};
        if constexpr (kGroups == 2) {
          ptx::mma_bytes(dots, weights.codes(step, half, 0), weights.codes(step, half, 1),
                         half == 0 ? codes.x : codes.y);
        } else {
          const uint4 a = {weights.codes(step, 0, 0), weights.codes(step, 0, 1), weights.codes(step, 1, 0),
                           weights.codes(step, 1, 1)};
          ptx::mma_bytes(dots, a, codes);
        }
      }
#pragma unroll
      for (uint32_t i = 0; i < 4; ++i) {
        const Terms& row = terms[i % 2];
        const Factors& side = factors[half][i / 2];
        sums[n][i] = fmaf(side.scale * row.scale, __uint_as_float(dots[i]) - kWhole, sums[n][i]);
        if (kLayout.has_minimum) {
          sums[n][i] = fmaf(side.minimum, kGroups == 2 ? row.half_sums[half] : row.sum, sums[n][i]);
        }
      }
    }
  }
}

// `out` is the warp's [row][pair][side].
template <uint32_t kTwos>
__device__ __forceinline__ void publish(const Matrix& matrix, const float (&sums)[kTwos][4], float* out) {
  const uint32_t t = lane_index() % 4;
#pragma unroll
  for (uint32_t n = 0; n < kTwos; ++n) {
    float sum = sums[n][0];
    if (!is_float(matrix.form)) {
      // Lane t collects the four steps of side t % 2 and row t / 2.
      const auto trade = [&](uint32_t mask, float low, float high) {
        return ((t & mask) != 0 ? high : low) +
               __shfl_xor_sync(kAllLanes, (t & mask) != 0 ? low : high, mask);
      };
      const float first = trade(1, sums[n][0], sums[n][2]);
      sum = trade(2, first, trade(1, sums[n][1], sums[n][3]));
    }
    out[((2 * n + t / 2) * kTilePairs + lane_index() / 4) * 2 + t % 2] = sum * matrix.unit;
  }
}

}  // namespace aprhost::cuda
