// How the sums of a tiled product leave a block. They pass through shared memory, where the depth warps and
// the terms are added, and where a thread gets one pair of several rows.
#pragma once

#include "plugins/backends/cuda/kernels/halves.cuh"
#include "plugins/backends/cuda/kernels/stages.cuh"

namespace aprhost::cuda {

// Lane 4g + t has [tile][n][i]: side i / 2 of pair g, times row 8n + 2t + i % 2.
template <uint32_t kPassRows>
using TileSums = float[kWarpTiles][kPassRows / 8][4];

// Takes the gains of a pair's weights out of its sums.
class PairScale {
 public:
  // Of all the experts.
  __device__ __forceinline__ PairScale(const Matrix& matrix, uint32_t pair)
      : gains_(load<float2>(matrix.gains + 2 * size_t{pair})), unit_(1 / half_gain(matrix.form)) {}

  // `factor` is the row's.
  __device__ __forceinline__ float2 operator()(float2 sums, float factor) const {
    return {sums.x * unit_ * inverse(gains_.x) * factor, sums.y * unit_ * inverse(gains_.y) * factor};
  }

 private:
  // Of a power of two.
  static __device__ __forceinline__ float inverse(float gain) {
    return __uint_as_float(0x7F000000 - __float_as_uint(gain));
  }

  float2 gains_;
  float unit_;
};

// Where the sums of a split and a row start among the partial sums.
__device__ __forceinline__ float2* partials_of(const TileArguments& arguments, uint32_t segment,
                                               uint32_t split, uint32_t row) {
  const Product& product = arguments.product;
  return arguments.partials + (split * product.row_count + row) * arguments.pair_count +
         pairs_before(product, segment);
}

// Finishes the rows of the pass from `first` to before `end`, whose sums are [depth warp][row][term][pair].
__device__ __forceinline__ void finish_round(const TileArguments& arguments, const TileJob& job,
                                             uint32_t thread, uint32_t first, uint32_t end) {
  constexpr uint32_t kEndings = 4;  // That a thread has in flight.
  const Product& product = arguments.product;
  const Tiling& tiling = arguments.tiling;
  const Matrix& matrix = product.matrices[job.share.segment];
  const uint32_t terms = arguments.rows.term_count;
  const uint32_t pairs = tiling.block_tiles() * kTilePairs;
  const uint32_t stride = tiling.depth_warps * kLanes / (kWarpTiles * kTilePairs);
  const uint32_t pair = job.share.first_tile * kTilePairs + thread % pairs;
  const auto* sums = reinterpret_cast<const float2*>(ptx::shared_memory()) + thread % pairs;
  const auto sum_of = [&](uint32_t row) {
    const float2* own = sums + (row - first) * terms * tiling.sums_stride();
    float2 sum = *own;
#pragma unroll 1
    for (uint32_t i = 1; i < tiling.depth_warps * terms; ++i) {
      const uint32_t later = terms == 1 ? i * tiling.round_rows() : i / 2 * tiling.round_rows() + i % 2;
      const float2 other = own[later * tiling.sums_stride()];
      sum = {sum.x + other.x, sum.y + other.y};
    }
    return sum;
  };
  if (pair >= matrix.tile_count * kTilePairs) return;
  if (tiling.splits > 1) {
    float2* out = partials_of(arguments, job.share.segment, blockIdx.y, job.pass.first_row) + pair;
#pragma unroll 4
    for (uint32_t row = first + thread / pairs; row < end; row += stride)
      out[row * arguments.pair_count] = sum_of(row);
    return;
  }
  const Finish& finish = product.finishes[job.share.segment];
  const PairScale scale(matrix, job.pass.expert * matrix.tile_count * kTilePairs + pair);
  const Ending base(finish, product.rows, job.pass.first_row, pair);
#pragma unroll 1
  for (uint32_t start = first + thread / pairs; start < end; start += kEndings * stride) {
    Ending endings[kEndings];
    float factors[kEndings];
#pragma unroll
    for (uint32_t i = 0; i < kEndings; ++i) {
      const uint32_t row = job.pass.first_row + at_most(start + i * stride, end - 1);
      endings[i] = base.moved(finish, product.rows, job.pass.first_row, row);
      endings[i].read_inputs(finish);
      factors[i] = arguments.rows.factors[rounded_row(product, row)];
    }
#pragma unroll
    for (uint32_t i = 0; i < kEndings; ++i) {
      if (start + i * stride >= end) break;
      endings[i].store(finish, scale(sum_of(start + i * stride), factors[i]));
    }
  }
}

// For all the multiplying warps. They meet the others twice in each round.
template <uint32_t kPassRows>
__device__ __forceinline__ void finish_tiles(const TileArguments& arguments, const TileJob& job,
                                             const TileSums<kPassRows>& sums) {
  constexpr uint32_t kRoundRows = Tiling{kPassRows}.round_rows();
  const Tiling& tiling = arguments.tiling;
  const uint32_t thread = ptx::pinned_thread_index() - kCopyWarps * kLanes;
  const uint32_t warp = thread / kLanes;
  const uint32_t input_rows = kRoundRows / arguments.rows.term_count;
  float2* own = reinterpret_cast<float2*>(ptx::shared_memory()) +
                (warp / tiling.column_warps * kRoundRows + thread % 4 * 2) * tiling.sums_stride() +
                warp % tiling.column_warps * kWarpTiles * kTilePairs + thread % kLanes / 4;
#pragma unroll 1
  for (uint32_t round = 0; round < kPassRows / kRoundRows && round * input_rows < job.pass.row_count;
       ++round) {
    meet();
#pragma unroll
    for (uint32_t n = 0; n < kPassRows / 8; ++n) {
      if (n * 8 / kRoundRows != round) continue;
#pragma unroll
      for (uint32_t i = 0; i < 2 * kWarpTiles; ++i) {
        float2& to = own[(n * 8 % kRoundRows + i % 2) * tiling.sums_stride() + i / 2 * kTilePairs];
        to = {sums[i / 2][n][i % 2], sums[i / 2][n][2 + i % 2]};
      }
    }
    meet();
    finish_round(arguments, job, thread, round * input_rows,
                 at_most((round + 1) * input_rows, job.pass.row_count));
  }
}

// For the copying warps meanwhile.
__device__ __forceinline__ void attend_finish(const TileArguments& arguments, const TileJob& job) {
#pragma unroll 1
  for (uint32_t row = 0; row < job.pass.row_count * arguments.rows.term_count;
       row += arguments.tiling.round_rows()) {
    meet();
    meet();
  }
}

}  // namespace aprhost::cuda
