// The ring of stages through which a block of a tiled product gets its weights and its rows.
//
// A stage has a panel for each depth warp, and then the weights as [depth warp][tile]. A panel is
// one chunk of a pass, as [half of the chunk][row][128 bytes], where piece i of 16 bytes of row r lies at
// place i ^ r % 8. Rows that the pass does not have hold whatever was there. Their sums stay apart and are
// dropped.
#pragma once

#include <type_traits>

#include "plugins/backends/cuda/kernels/products/tiles.hpp"
#include "plugins/backends/cuda/kernels/values.cuh"
#include "plugins/backends/cuda/kernels/weights.cuh"
#ifdef __CUDACC__
#include "plugins/backends/cuda/kernels/warpgroup.cuh"
#endif

namespace aprhost::cuda {

struct TileArguments {
  Product product;
  HalfRows rows;
  Tiling tiling;
  float2* partials;
  uint32_t pair_count;
  uint32_t column_blocks;
  uint32_t pass_count;
  uint32_t split_chunks;
  uint32_t stage_bytes;
  uint32_t notes_offset;    // In shared memory.
  uint32_t column_inverse;  // 2^16 over the column warps, rounded up.

  // Of the multiplying warp with that index.
  constexpr uint32_t depth_of(uint32_t warp) const { return warp * column_inverse >> 16; }
  constexpr uint32_t column_of(uint32_t warp) const { return warp - depth_of(warp) * tiling.column_warps; }
};

// What a block works on.
struct TileJob {
  Pass pass;
  Share share;
  uint32_t first_chunk;
  uint32_t chunk_count;

  // Of all the experts. Past the end of the matrix its last tile is repeated.
  __device__ __forceinline__ uint32_t tile(const Matrix& matrix, uint32_t index) const {
    return pass.expert * matrix.tile_count + at_most(share.first_tile + index, matrix.tile_count - 1);
  }
};

static_assert(sizeof(TileJob) <= kJobBytes);

// The rows of experts were rounded before they were picked.
__device__ __forceinline__ uint32_t rounded_row(const Product& product, uint32_t row) {
  return product.passes != nullptr && product.input.picks != nullptr ? product.input.picks[row] : row;
}

// The place of piece `piece` of a row of a panel.
template <uint32_t kPassRows>
__device__ __forceinline__ uint32_t panel_offset(uint32_t row, uint32_t piece) {
  return (piece / 8 * kPassRows + row) * 128 + (piece ^ row) % 8 * 16;
}

// The barrier at which the two kinds of warps meet.
__device__ __forceinline__ void meet() { __syncthreads(); }

// The first warps of a block fill the ring, half of them with weights and half with rows. Each thread's
// copies arrive in order, so this keeps the weights from waiting for the inputs, and the first rows for all
// the weights.
constexpr uint32_t kCopyThreads = kCopyWarps / 2 * kLanes;  // Of each kind.
constexpr uint32_t kCopyOctets = kCopyThreads / 8;

// Eight neighbours take two chunks in each stage.
class WeightCopier {
 public:
  __device__ __forceinline__ WeightCopier(const TileArguments& arguments, const TileJob& job) {
    const Tiling& tiling = arguments.tiling;
    const Matrix& matrix = arguments.product.matrices[job.share.segment];
    chunk_bytes_ = matrix.chunk_bytes;
    place_ = tiling.depth_warps * tiling.shape.panel_bytes() + threadIdx.x / 8 * chunk_bytes_ +
             threadIdx.x % 8 * 16;
#pragma unroll
    for (uint32_t i = 0; i < kItems; ++i) {
      const uint32_t item = threadIdx.x / 8 + i * kCopyOctets;
      const uint32_t depth = item / tiling.block_tiles();
      ends_[i] = depth < at_most(tiling.depth_warps, job.chunk_count) ? job.chunk_count - depth : 0;
      sources_[i] = chunk_of(matrix, job.tile(matrix, item % tiling.block_tiles()),
                             job.first_chunk + at_most(depth, job.chunk_count - 1)) +
                    threadIdx.x % 8 * 16;
    }
  }

  // `chunk` is the first of the stage, counted from the block's first.
  __device__ __forceinline__ void request(std::byte* stage, uint32_t chunk) const {
    constexpr int32_t kAtOnce = 5 * 128;
    const int32_t bytes = chunk_bytes_ - threadIdx.x % 8 * 16;
#pragma unroll
    for (uint32_t i = 0; i < kItems; ++i) {
      if (chunk >= ends_[i]) break;
      std::byte* to = stage + place_ + i * kCopyOctets * chunk_bytes_;
      const std::byte* from = sources_[i] + chunk * chunk_bytes_;
#pragma unroll 1
      for (int32_t left = bytes; left > 0; left -= kAtOnce, to += kAtOnce, from += kAtOnce) {
#pragma unroll
        for (int32_t k = 0; k < kAtOnce; k += 128) {
          if (k < left)
            ptx::start_copy(reinterpret_cast<uint4*>(to + k), reinterpret_cast<const uint4*>(from + k));
        }
      }
    }
  }

 private:
  static constexpr uint32_t kItems = kStageChunks / kCopyOctets;

  uint32_t chunk_bytes_;
  uint32_t place_;
  uint32_t ends_[kItems];
  const std::byte* sources_[kItems];
};

// Eight neighbours take every eighth row of a panel.
template <uint32_t kPassRows>
class RowCopier {
 public:
  // Must follow ptx::await_inputs.
  __device__ __forceinline__ RowCopier(const TileArguments& arguments, const TileJob& job)
      : tiling_(arguments.tiling), chunk_count_(job.chunk_count) {
    const uint32_t terms = arguments.rows.term_count;
    const uint32_t row_pieces = arguments.product.matrices[0].chunk_count * kChunkPieces;
    const uint32_t first = threadIdx.x % kCopyThreads / 8;
    const uint32_t count = job.pass.row_count * terms;
    halves_ = reinterpret_cast<const uint4*>(arguments.rows.halves) + job.first_chunk * kChunkPieces +
              threadIdx.x % 8;
    place_ = panel_offset<kPassRows>(first, threadIdx.x % 8);
    row_count_ = parts(count - at_most(first, count), kCopyOctets);
#pragma unroll
    for (uint32_t i = 0; i < kRows; ++i) {
      const uint32_t row = at_most(first + i * kCopyOctets, count - 1);
      sources_[i] = rounded_row(arguments.product, job.pass.first_row * terms + row) * row_pieces;
    }
  }

  __device__ __forceinline__ void request(std::byte* stage, uint32_t chunk) const {
    const uint32_t end = at_most(chunk + tiling_.depth_warps, chunk_count_);
    auto* to = reinterpret_cast<uint4*>(stage + place_);
#pragma unroll 1
    for (; chunk < end; ++chunk, to += kPassRows * kChunkPieces) {
#pragma unroll
      for (uint32_t i = 0; i < kRows; ++i) {
        const uint4* from = halves_ + (sources_[i] + chunk * kChunkPieces);
        if (i >= row_count_) continue;
        ptx::start_copy(to + i * kCopyOctets * 8, from);
        ptx::start_copy(to + (kPassRows + i * kCopyOctets) * 8, from + 8);
      }
    }
  }

 private:
  static constexpr uint32_t kChunkPieces = kChunkValues / 8;
  static constexpr uint32_t kRows = kPassRows / kCopyOctets;

  const Tiling& tiling_;
  uint32_t chunk_count_;
  uint32_t place_;
  uint32_t row_count_;
  const uint4* halves_;
  uint32_t sources_[kRows];  // Where its rows start, from `halves_` on.
};

__device__ __forceinline__ void await_stages_but(uint32_t pending) {
  static_assert(kMostStages == 5);
  if (pending < 2) return pending == 0 ? ptx::await_copies_but<0>() : ptx::await_copies_but<1>();
  return pending == 2 ? ptx::await_copies_but<2>() : ptx::await_copies_but<3>();
}

// Starts all stages but one.
template <class Copier>
__device__ __forceinline__ void start_stages(const TileArguments& arguments, const Copier& copier) {
#pragma unroll 1
  for (uint32_t i = 0; i + 1 < arguments.tiling.stage_count; ++i) {
    copier.request(ptx::shared_memory() + i * arguments.stage_bytes, i * arguments.tiling.depth_warps);
    ptx::commit_copies();
  }
}

// Meets the other warps once for each stage. The one before is free then, and this one complete. For
// warpgroups the next one is complete too, and a further meeting at the start completes the first.
template <bool kByWarpgroups, class Copier>
__device__ __forceinline__ void refill_stages(const TileArguments& arguments, uint32_t chunk_count,
                                              const Copier& copier) {
  const Tiling& tiling = arguments.tiling;
  const uint32_t ahead = tiling.stage_count - 1;
  const auto hand_over = [](uint32_t pending) {
    await_stages_but(pending);
    if constexpr (kByWarpgroups && !std::is_same_v<Copier, WeightCopier>) ptx::publish_rows();
    meet();
  };
  if constexpr (kByWarpgroups) hand_over(ahead - 1);
  uint32_t free = ahead;
#pragma unroll 1
  for (uint32_t chunk = 0; chunk < chunk_count; chunk += tiling.depth_warps) {
    hand_over(ahead - (kByWarpgroups ? 2 : 1));
    copier.request(ptx::shared_memory() + free * arguments.stage_bytes, chunk + ahead * tiling.depth_warps);
    ptx::commit_copies();
    free = free == ahead ? 0 : free + 1;
  }
}

template <uint32_t kPassRows, bool kByWarpgroups>
__device__ __forceinline__ void fill_stages(const TileArguments& arguments, const TileJob& job) {
  if (ptx::warp_index() < kCopyWarps / 2) {
    const WeightCopier copier(arguments, job);
    start_stages(arguments, copier);
    ptx::await_inputs();
    refill_stages<kByWarpgroups>(arguments, job.chunk_count, copier);
  } else {
    ptx::await_inputs();
    const RowCopier<kPassRows> copier(arguments, job);
    start_stages(arguments, copier);
    refill_stages<kByWarpgroups>(arguments, job.chunk_count, copier);
  }
}

}  // namespace aprhost::cuda
