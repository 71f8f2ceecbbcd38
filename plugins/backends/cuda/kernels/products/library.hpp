// The kernels around a product of plain f16 matrices, which a library computes.
//
// The tiles of a product's matrices are numbered through. Each gives 16 rows of f16, and 16 columns of sums,
// both as [pair][side]. Weights and rows have their columns in the same order, which is not that of a value.
#pragma once

#include "plugins/backends/cuda/kernels/products/products.hpp"

namespace aprhost::cuda {

constexpr uint32_t kTileColumns = 2 * kTilePairs;

struct TileRange {
  uint32_t first;
  uint32_t count;
};

constexpr uint32_t tile_count_of(const Product& product) {
  uint32_t count = 0;
  for (uint32_t i = 0; i < product.segment_count; ++i) count += product.matrices[i].tile_count;
  return count;
}

// Rows that were each multiplied by a power of two, and then rounded.
struct RoundedRows {
  uint16_t* halves;  // [row][stride_of(width)]
  float* inverse_gains;
};

// Once for each device, before the others.
void load_library_kernels(const Queue& queue);

void round_to_rows(Queue& queue, const Input& input, uint32_t row_count, RoundedRows out);
// `out` is [tile][pair][side][stride_of(width)].
void decode_tiles(Queue& queue, const Product& product, TileRange tiles, uint16_t* out);
// `sums` is [row][tile][pair][side], and still has the gains of the weights and of `rows`.
void finish_sums(Queue& queue, const Product& product, TileRange tiles, const float* sums, RoundedRows rows);

// Whether finish_and_round takes it.
constexpr bool has_plain_rows(const Product& product) {
  const Finish& finish = product.finishes[0];
  return product.segment_count == 1 && finish.out != nullptr && finish.angles == nullptr &&
         finish.multiplier == nullptr && finish.width % kTileColumns == 0;
}
// Finishes all the tiles, and replaces `rows` by the results as `next` reads them. Unless `keeps_results`,
// they may never reach the product's `out`.
void finish_and_round(Queue& queue, const Product& product, const float* sums, const Input& next,
                      bool keeps_results, RoundedRows rows);

}  // namespace aprhost::cuda
