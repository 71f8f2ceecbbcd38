// The matrix products.
#pragma once

#include "plugins/backends/cuda/kernels/kernels.hpp"

namespace aprhost::cuda {

// Adjacent rows that a block takes through one matrix.
struct Pass {
  uint32_t first_row;
  uint32_t row_count;  // May be zero.
  uint32_t expert;
};

// The most rows in a pass.
constexpr uint32_t kGenerationPassRows = 8;

// Several matrices times one input.
struct Product {
  Input input;
  Matrix matrices[kMaxSegments];
  Finish finishes[kMaxSegments];
  uint32_t segment_count;
  const Row* rows;
  uint32_t row_count;
  // For experts. Without `passes` the rows are cut evenly; with them, `row_count` is the most that an expert
  // has.
  const Pass* passes;
  uint32_t pass_count;
  uint32_t least_passes = 1;  // In any batch.
  // Whether an earlier product has awaited the passes before it admitted the next kernel.
  bool has_old_passes = false;
};

// For few rows. On a reproducible queue, a row's result does not depend on the others.
void generation_product(Queue& queue, const Product& product);

// Readies the kernels of the following products on the current device. Returns Queue::has_warpgroups.
bool load_tile_kernels(uint32_t shared_bytes);

// For three rows or more, on f16 tensor cores. It first rounds them into `scratch`, which keeps nothing.
size_t prompt_scratch_bytes(uint32_t row_count, uint32_t width);
void prompt_product(Queue& queue, const Product& product, std::byte* scratch);
// The same with each activation as the sum of two f16, which is twice the work. Not for experts.
size_t precise_prompt_scratch_bytes(uint32_t row_count, uint32_t width);
void precise_prompt_product(Queue& queue, const Product& product, std::byte* scratch);

// The most rows in a pass of the next product, for experts with `mean_rows` and chunks up to that size.
uint32_t expert_pass_rows(const Queue& queue, uint32_t mean_rows, uint32_t chunk_bytes);
// prompt_product with `passes`. Here `row_count` is that of the input's values, before any are picked.
void expert_product(Queue& queue, const Product& product, uint32_t pass_rows, std::byte* scratch);

}  // namespace aprhost::cuda
