// The parts of a product on f16 tensor cores: rounding the rows, choosing a tiling, and multiplying.
#pragma once

#include <algorithm>

#include "plugins/backends/cuda/kernels/products.hpp"

namespace aprhost::cuda {

// An input as f16. Each row is multiplied by a power of two first, so nothing overflows.
struct HalfRows {
  // [row][term][stride_of(width)]. Of each 16 columns the even ones come first, as HalfChunk has them.
  uint16_t* halves;
  float* factors;  // [row]: what its sums must be multiplied by.
  // With two, the second is what rounding took from the first.
  uint32_t term_count;
};

void round_rows(Queue& queue, const Input& input, uint32_t row_count, const HalfRows& out);

constexpr uint32_t kWarpTiles = 2;
constexpr uint32_t kTileWarps = 8;  // The most in a block.
constexpr uint32_t kMostStages = 6;
constexpr uint32_t kJobBytes = 32;  // In which a block notes what it works on.

// How a product is cut. A block takes a pass through `column_warps` * kWarpTiles tiles, over one of `splits`
// parts of the depth. Its warps take `depth_warps` chunks of that at a time, which are a stage.
struct Tiling {
  uint32_t pass_rows;  // Of halves: 8, 16, 32, 64 or 128.
  uint32_t column_warps;
  uint32_t depth_warps;
  uint32_t splits;
  // Only for 64 and 128 rows, whole warpgroups, one depth warp and at least three stages. 128 rows need it.
  bool by_warpgroups;
  uint32_t stage_count;  // In shared memory, from two on.
  uint32_t prefetch_chunks;

  constexpr uint32_t block_tiles() const { return column_warps * kWarpTiles; }
  constexpr uint32_t panel_bytes() const { return pass_rows * kChunkValues * sizeof(uint16_t); }
  constexpr uint32_t stage_bytes(uint32_t chunk_bytes) const {
    return parts(depth_warps * (panel_bytes() + block_tiles() * chunk_bytes), 1024) * 1024;
  }
  // The sums leave through shared memory, so many rows at a time. The padding avoids bank conflicts.
  constexpr uint32_t round_rows() const { return at_most(pass_rows, 32); }
  constexpr uint32_t sums_stride() const { return block_tiles() * kTilePairs + 2; }
  constexpr uint32_t shared_bytes(uint32_t chunk_bytes) const {
    const uint32_t sums = depth_warps * round_rows() * sums_stride() * sizeof(float2);
    const uint32_t stages = stage_count * stage_bytes(chunk_bytes);
    return std::max(sums, stages) + kJobBytes;
  }
};

constexpr uint32_t largest_chunk_bytes(const Product& product) {
  uint32_t bytes = 0;
  for (uint32_t i = 0; i < product.segment_count; ++i)
    bytes = std::max(bytes, product.matrices[i].chunk_bytes);
  return bytes;
}

// The pairs of the matrices before `segment`, with those that fill their last tiles.
constexpr uint32_t pairs_before(const Product& product, uint32_t segment) {
  uint32_t count = 0;
  for (uint32_t i = 0; i < segment; ++i) count += product.matrices[i].tile_count * kTilePairs;
  return count;
}

// With splits, `partials` has room for [split][row][pair].
void multiply_tiles(Queue& queue, const Product& product, const HalfRows& rows, const Tiling& tiling,
                    float2* partials);

}  // namespace aprhost::cuda
