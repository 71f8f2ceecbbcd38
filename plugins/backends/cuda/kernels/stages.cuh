// The ring of stages through which a block of a tiled product gets its weights and its rows.
//
// A stage has a panel for each depth warp, and then the weights as [depth warp][tile]. A panel is
// one chunk of a pass, as [half of the chunk][row][128 bytes], where piece i of 16 bytes of row r lies at
// place i ^ r % 8. Rows that the pass does not have hold whatever was there. Their sums stay apart and are
// dropped.
#pragma once

#include "plugins/backends/cuda/kernels/tiles.hpp"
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
  uint32_t job_offset;  // In shared memory.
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

constexpr uint32_t kCopyWarps = 4;

// A thread of the warps that fill the ring. Eight neighbours take one chunk of weights in each stage, and a
// row in every 16 of its panels.
template <uint32_t kPassRows>
class Copier {
 public:
  __device__ __forceinline__ Copier(const TileArguments& arguments, const TileJob& job)
      : tiling_(arguments.tiling), chunk_count_(job.chunk_count) {
    const Matrix& matrix = arguments.product.matrices[job.share.segment];
    const uint32_t item = threadIdx.x / 8;
    const uint32_t piece = threadIdx.x % 8;
    const uint32_t depth_warp = item / tiling_.block_tiles();
    chunk_bytes_ = matrix.chunk_bytes;
    weights_chunk_ = depth_warp < tiling_.depth_warps ? depth_warp : chunk_count_;
    weights_ = chunk_of(matrix, job.tile(matrix, item % tiling_.block_tiles()), job.first_chunk) + 16 * piece;
    weights_place_ = tiling_.depth_warps * kPanelBytes + item * chunk_bytes_ + 16 * piece;
  }

  // For a whole warp. Has L2 fetch the weights that follow those in the ring.
  __device__ __forceinline__ void prefetch(const TileArguments& arguments, const TileJob& job) const {
    const Matrix& matrix = arguments.product.matrices[job.share.segment];
    const uint32_t first = (tiling_.stage_count - 1) * tiling_.depth_warps;
    if (chunk_count_ <= first || tiling_.prefetch_chunks == 0) return;
#pragma unroll 1
    for (uint32_t i = threadIdx.x / kLanes; i < tiling_.block_tiles(); i += kCopyWarps) {
      ptx::prefetch_to_l2(chunk_of(matrix, job.tile(matrix, i), job.first_chunk + first),
                          at_most(chunk_count_ - first, tiling_.prefetch_chunks) * chunk_bytes_);
    }
  }

  // Must follow ptx::await_inputs.
  __device__ __forceinline__ void find_rows(const TileArguments& arguments, const TileJob& job) {
    const uint32_t terms = arguments.rows.term_count;
    const uint32_t row_pieces = arguments.product.matrices[0].chunk_count * kChunkPieces;
    halves_ = reinterpret_cast<const uint4*>(arguments.rows.halves) + job.first_chunk * kChunkPieces +
              threadIdx.x % 8;
    row_count_ = job.pass.row_count * terms;
#pragma unroll
    for (uint32_t i = 0; i < kThreadRows; ++i) {
      const uint32_t row = at_most(threadIdx.x / 8 + 16 * i, row_count_ - 1);
      sources_[i] = rounded_row(arguments.product, job.pass.first_row * terms + row) * row_pieces;
    }
  }

  // These two take the first chunk of the stage, counted from the block's first.
  __device__ __forceinline__ void request_weights(std::byte* stage, uint32_t chunk) const {
    constexpr uint32_t kAtOnce = 5;
    if (chunk + weights_chunk_ >= chunk_count_) return;
    auto* to = reinterpret_cast<uint4*>(stage + weights_place_);
    const auto* from = reinterpret_cast<const uint4*>(weights_ + (chunk + weights_chunk_) * chunk_bytes_);
#pragma unroll 1
    for (int32_t left = chunk_bytes_ / 16 - threadIdx.x % 8; left > 0; left -= 8 * kAtOnce) {
#pragma unroll
      for (int32_t i = 0; i < 8 * static_cast<int32_t>(kAtOnce); i += 8) {
        if (i < left) ptx::start_copy(to + i, from + i);
      }
      to += 8 * kAtOnce;
      from += 8 * kAtOnce;
    }
  }

  __device__ __forceinline__ void request_panels(std::byte* stage, uint32_t chunk) const {
    const uint32_t end = at_most(chunk + tiling_.depth_warps, chunk_count_);
    auto* to = reinterpret_cast<uint4*>(stage + panel_offset<kPassRows>(threadIdx.x / 8, threadIdx.x % 8));
#pragma unroll 1
    for (; chunk < end; ++chunk, to += kPanelBytes / 16) {
#pragma unroll
      for (uint32_t i = 0; i < kThreadRows; ++i) {
        const uint4* from = halves_ + (sources_[i] + chunk * kChunkPieces);
        if (threadIdx.x / 8 + 16 * i >= row_count_) continue;
        ptx::start_copy(to + 16 * i * 8, from);
        ptx::start_copy(to + (kPassRows + 16 * i) * 8, from + 8);
      }
    }
  }

 private:
  static constexpr uint32_t kPanelBytes = Tiling{kPassRows}.panel_bytes();
  static constexpr uint32_t kChunkPieces = kChunkValues / 8;
  static constexpr uint32_t kThreadRows = parts(kPassRows, 16);
  static_assert(kCopyWarps * kLanes == 8 * 16 && kTileWarps * kWarpTiles == 16);

  const Tiling& tiling_;
  uint32_t chunk_count_;
  uint32_t chunk_bytes_;
  uint32_t weights_chunk_;  // Within a stage.
  uint32_t weights_place_;
  const std::byte* weights_;
  uint32_t row_count_ = 0;
  const uint4* halves_ = nullptr;
  uint32_t sources_[kThreadRows] = {};  // Where its rows start, from `halves_` on.
};

__device__ __forceinline__ void await_stages_but(uint32_t pending) {
  static_assert(kMostStages == 6);
  if (pending < 2) return pending == 0 ? ptx::await_copies_but<0>() : ptx::await_copies_but<1>();
  if (pending == 2) return ptx::await_copies_but<2>();
  return pending == 3 ? ptx::await_copies_but<3>() : ptx::await_copies_but<4>();
}

// Meets the other warps once for each stage. The one before is free then, and this one complete. For
// warpgroups the next one is complete too, and a further meeting at the start completes the first.
template <uint32_t kPassRows, bool kByWarpgroups>
__device__ __forceinline__ void fill_stages(const TileArguments& arguments, const TileJob& job) {
  const Tiling& tiling = arguments.tiling;
  const uint32_t bytes = arguments.stage_bytes;
  const uint32_t ahead = tiling.stage_count - 1;
  Copier<kPassRows> copier(arguments, job);
#pragma unroll 1
  for (uint32_t i = 0; i < ahead; ++i)
    copier.request_weights(ptx::shared_memory() + i * bytes, i * tiling.depth_warps);
  copier.prefetch(arguments, job);
  ptx::await_inputs();
  copier.find_rows(arguments, job);
#pragma unroll 1
  for (uint32_t i = 0; i < ahead; ++i) {
    copier.request_panels(ptx::shared_memory() + i * bytes, i * tiling.depth_warps);
    ptx::commit_copies();
  }
  const auto hand_over = [](uint32_t pending) {
    await_stages_but(pending);
    if constexpr (kByWarpgroups) ptx::publish_rows();
    meet();
  };
  if constexpr (kByWarpgroups) hand_over(ahead - 1);
  uint32_t free = ahead;
#pragma unroll 1
  for (uint32_t chunk = 0; chunk < job.chunk_count; chunk += tiling.depth_warps) {
    hand_over(ahead - (kByWarpgroups ? 2 : 1));
    copier.request_weights(ptx::shared_memory() + free * bytes, chunk + ahead * tiling.depth_warps);
    copier.request_panels(ptx::shared_memory() + free * bytes, chunk + ahead * tiling.depth_warps);
    ptx::commit_copies();
    free = free == ahead ? 0 : free + 1;
  }
}

}  // namespace aprhost::cuda
