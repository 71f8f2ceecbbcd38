// The parts of a product on f16 tensor cores: rounding the rows, the ways to cut it, and multiplying.
#pragma once

#include <algorithm>
#include <bit>

#include "plugins/backends/cuda/kernels/products/products.hpp"

namespace aprhost::cuda {

// An input as f16. Each row is multiplied by a power of two first, so nothing overflows.
struct HalfRows {
  // [row][term][stride_of(width)]. Of each 16 columns the even ones come first, as HalfChunk has them.
  uint16_t* halves;
  float* factors;  // [row]: what its sums must be multiplied by.
  // With two, the second is what rounding took from the first.
  uint32_t term_count;
};

void load_rounding_kernels();
void round_rows(Queue& queue, const Input& input, uint32_t row_count, const HalfRows& out);

constexpr uint32_t kStageChunks = 16;  // The most chunks of weights in a stage.
constexpr uint32_t kMostStages = 5;
constexpr uint32_t kCopyWarps = 4;  // Of a block, besides those that multiply.
// What a block notes in shared memory for its end: its job, and the rows of its pass.
constexpr uint32_t kJobBytes = 32;
constexpr uint32_t kRowNoteBytes = 16;

// What a kernel is compiled for.
struct TileShape {
  uint32_t pass_rows;  // Of halves.
  uint32_t warp_tiles;
  uint32_t registers;  // Of a thread. With few, there is room for the kernels around it, or a second block.
  bool by_warpgroups;  // With Hopper's instructions.

  constexpr uint32_t panel_bytes() const { return pass_rows * kChunkValues * sizeof(uint16_t); }
  constexpr uint32_t least_column_warps() const { return by_warpgroups ? 4 : 1; }
  constexpr uint32_t least_stages() const { return by_warpgroups ? 3 : 2; }
  bool operator==(const TileShape&) const = default;
};

// The better ones first. A warpgroup shares its rows anyway, so more warps serve it better than more tiles.
constexpr TileShape kTileShapes[] = {{128, 1, 96, true}, {64, 1, 80, true}, {32, 1, 64, true}, {64, 2, 168},
                                     {32, 2, 128},       {16, 1, 64},       {8, 1, 64}};

// How a product is cut. A block takes a pass through the tiles of its column warps, over one of `splits`
// parts of the depth. Its warps take `depth_warps` chunks of that at a time, which are a stage.
struct Tiling {
  TileShape shape;
  uint32_t column_warps;
  uint32_t depth_warps;  // A power of two.
  uint32_t splits;
  uint32_t stage_count;  // In shared memory.

  constexpr uint32_t warp_count() const { return kCopyWarps + column_warps * depth_warps; }
  constexpr uint32_t block_tiles() const { return column_warps * shape.warp_tiles; }
  constexpr uint32_t stage_bytes(uint32_t chunk_bytes) const {
    return parts(depth_warps * (shape.panel_bytes() + block_tiles() * chunk_bytes), 1024) * 1024;
  }
  // At the end the sums take the place of the stages. The padding avoids bank conflicts.
  constexpr uint32_t sums_stride() const { return block_tiles() * kTilePairs + 2; }
  constexpr uint32_t notes_offset(uint32_t chunk_bytes) const {
    return std::max<uint32_t>(depth_warps * shape.pass_rows * sums_stride() * sizeof(float2),
                              stage_count * stage_bytes(chunk_bytes));
  }
  constexpr uint32_t shared_bytes(uint32_t chunk_bytes) const {
    return notes_offset(chunk_bytes) + kJobBytes + shape.pass_rows * kRowNoteBytes;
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
