// Chooses how a product on f16 tensor cores is cut, and lays out its scratch.
#include <bit>

#include "plugins/backends/cuda/kernels/tiles.hpp"
#include "plugins/backends/cuda/kernels/values.cuh"

namespace aprhost::cuda {
namespace {

// Splits pay only while there is about a block for each multiprocessor, which bounds their sums.
size_t partial_bytes(uint32_t row_count, uint32_t width) {
  return std::min<size_t>(size_t{64} * row_count * stride_of(width), 20 << 20);
}

size_t half_bytes(uint32_t row_count, uint32_t width, uint32_t term_count) {
  return size_t{row_count} * term_count * stride_of(width) * sizeof(uint16_t);
}

size_t scratch_bytes(uint32_t row_count, uint32_t width, uint32_t term_count) {
  return half_bytes(row_count, width, term_count) + partial_bytes(row_count, width) +
         row_count * sizeof(float);
}

// Sets as many stages as fit and are of use. False if those are too few.
bool fit_stages(const Queue& queue, uint32_t chunk_bytes, uint32_t round_count, Tiling& tiling) {
  const uint32_t least = tiling.by_warpgroups ? 3 : 2;
  tiling.stage_count = at_most((queue.most_shared_bytes - kJobBytes) / tiling.stage_bytes(chunk_bytes),
                               std::clamp(round_count + 1, least, kMostStages));
  return tiling.stage_count >= least;
}

// In clocks of an H100. Other cards have less memory bandwidth and slower tensor cores for each
// multiprocessor, which changes the times more than their order.
float cost_of(const Queue& queue, const Product& product, const Tiling& tiling, uint32_t block_count,
              uint32_t round_count) {
  const float work =
      tiling.by_warpgroups ? std::max(8.0F * tiling.pass_rows, 380.0F) : 340 + 6.5F * tiling.pass_rows;
  const float multiplying = 200 + parts(tiling.column_warps * tiling.depth_warps, 4) * work;
  const float copying =
      tiling.stage_bytes(largest_chunk_bytes(product)) / 36.0F + (tiling.stage_count == 2 ? 500 : 0);
  const float finishing = 2500 + 25.0F * tiling.pass_rows / tiling.depth_warps;
  const float joining =
      2500 + 0.004F * tiling.splits * product.row_count * pairs_before(product, product.segment_count);
  return parts(block_count, queue.multiprocessor_count) *
             (round_count * std::max(multiplying, copying) + finishing) +
         (tiling.splits > 1 ? joining : 0);
}

// Tries every tiling whose passes have from `least_rows` to `most_rows`.
Tiling choose_tiling(const Queue& queue, const Product& product, uint32_t term_count, uint32_t least_rows,
                     uint32_t most_rows) {
  const uint32_t chunks = product.matrices[0].chunk_count;
  const size_t split_bytes =
      sizeof(float2) * product.row_count * pairs_before(product, product.segment_count);
  const size_t most_splits =
      product.passes != nullptr ? 1 : partial_bytes(product.row_count, product.input.width) / split_bytes;
  Tiling best = {};
  float least_cost = INFINITY;
  const auto try_splits = [&](Tiling tiling) {
    const uint32_t blocks =
        block_count(product, tiling.block_tiles()) * pass_count(product, tiling.pass_rows / term_count);
    const uint32_t most =
        std::max<size_t>(std::min<size_t>({most_splits, queue.multiprocessor_count / blocks, chunks, 16}), 1);
    for (; tiling.splits <= most; ++tiling.splits) {
      const uint32_t split_chunks = parts(chunks, tiling.splits);
      const uint32_t rounds = parts(split_chunks, tiling.depth_warps);
      if (parts(chunks, split_chunks) != tiling.splits ||
          !fit_stages(queue, largest_chunk_bytes(product), rounds, tiling))
        continue;
      const float cost = cost_of(queue, product, tiling, blocks * tiling.splits, rounds);
      if (cost < least_cost) best = tiling;
      least_cost = std::min(cost, least_cost);
    }
  };
  for (uint32_t rows = least_rows; rows <= most_rows; rows *= 2) {
    for (uint32_t columns = 1; columns <= kTileWarps; ++columns) {
      if (queue.has_warpgroups && rows >= 64 && columns % 4 == 0) try_splits({rows, columns, 1, 1, true});
      for (uint32_t depth = 1; rows <= 64 && columns * depth <= kTileWarps; ++depth)
        try_splits({rows, columns, depth, 1, false});
    }
  }
  return best;
}

uint32_t pass_rows_for(uint32_t row_count) { return std::bit_ceil(std::clamp(row_count, 8U, 128U)); }

void round_and_multiply(Queue& queue, const Product& product, uint32_t term_count, const Tiling& tiling,
                        std::byte* scratch) {
  std::byte* partials = scratch + half_bytes(product.row_count, product.input.width, term_count);
  const HalfRows rows = {
      reinterpret_cast<uint16_t*>(scratch),
      reinterpret_cast<float*>(partials + partial_bytes(product.row_count, product.input.width)), term_count};
  Input input = product.input;
  if (product.passes != nullptr) input.picks = nullptr;
  round_rows(queue, input, product.row_count, rows);
  multiply_tiles(queue, product, rows, tiling, reinterpret_cast<float2*>(partials));
}

void dense_product(Queue& queue, const Product& product, uint32_t term_count, std::byte* scratch) {
  const uint32_t most_rows = pass_rows_for(product.row_count * term_count);
  round_and_multiply(queue, product, term_count,
                     choose_tiling(queue, product, term_count, std::max(most_rows / 4, 8U), most_rows),
                     scratch);
}

}  // namespace

size_t prompt_scratch_bytes(uint32_t row_count, uint32_t width) { return scratch_bytes(row_count, width, 1); }

void prompt_product(Queue& queue, const Product& product, std::byte* scratch) {
  dense_product(queue, product, 1, scratch);
}

size_t precise_prompt_scratch_bytes(uint32_t row_count, uint32_t width) {
  return scratch_bytes(row_count, width, 2);
}

void precise_prompt_product(Queue& queue, const Product& product, std::byte* scratch) {
  dense_product(queue, product, 2, scratch);
}

uint32_t expert_pass_rows(const Queue& queue, uint32_t mean_rows, uint32_t chunk_bytes) {
  // Most experts should need one pass.
  for (uint32_t rows = pass_rows_for(mean_rows * 3 / 2);; rows /= 2) {
    const bool by_warpgroups = rows == 128;
    Tiling smallest = {rows, by_warpgroups ? 4U : 1U, 1, 1, by_warpgroups};
    if ((queue.has_warpgroups || !by_warpgroups) && fit_stages(queue, chunk_bytes, 1, smallest)) return rows;
  }
}

void expert_product(Queue& queue, const Product& product, uint32_t pass_rows, std::byte* scratch) {
  round_and_multiply(queue, product, 1, choose_tiling(queue, product, 1, pass_rows, pass_rows), scratch);
}

}  // namespace aprhost::cuda
