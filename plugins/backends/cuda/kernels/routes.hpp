// The kernels around the products of a mixture of experts.
#pragma once

#include "plugins/backends/cuda/kernels/products/products.hpp"

namespace aprhost::cuda {

constexpr uint32_t kMaxExperts = 1024;

// Which rows meet which experts. An *entry* is one of a row's choices: entry i belongs to row i / top_k.
// Sorted by expert, each has a *place*. No array is longer than there are entries.
struct Routes {
  uint32_t expert_count;
  uint32_t top_k;
  uint32_t* experts;  // These three are by entry.
  float* shares;
  uint32_t* places;
  uint32_t* sources;  // The row in each place.
  Pass* passes;       // Over places.
};

// Fills `routes` with a pass for each entry.
void choose_experts(Queue& queue, const float* scores, bool normalizes, const Routes& routes,
                    uint32_t row_count);
// Sorts the places, and joins them into passes of up to `pass_rows`.
void group_by_expert(Queue& queue, const Routes& routes, uint32_t pass_rows, uint32_t row_count);
// Sums the results, which have a row for each place, by their shares.
void blend_experts(Queue& queue, const float* results, const Routes& routes, const Finish& finish,
                   uint32_t row_count);

}  // namespace aprhost::cuda
