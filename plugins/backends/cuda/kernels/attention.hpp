// The kernels of attention.
#pragma once

#include "plugins/backends/cuda/kernels/kernels.hpp"

namespace aprhost::cuda {

constexpr uint32_t kMaxHeadSize = 1024;
constexpr uint32_t kSpanRows = 16;
constexpr uint32_t kMostSplits = 64;

// Adjacent rows of one sequence.
struct Span {
  uint32_t first_row;
  uint32_t row_count;
};

// A value whose heads are normalised and turned. Null pointers are skipped.
struct Heads {
  const float* values;
  uint32_t size;
  const float* norm_scale;
  float epsilon;
  const float* angles;
  uint32_t pair_count;
  Finish finish;  // Only from `multiplier` on.
};

struct HeadsOfValues {
  Heads values[kMaxSegments];
  uint32_t count;
  const Row* rows;
};

void prepare_heads(Queue& queue, const HeadsOfValues& heads, uint32_t row_count);

struct Attention {
  const float* queries;
  float* out;
  Cache keys;
  Cache values;
  uint32_t heads_per_key;
  float scale;
  uint32_t window;
  float cap;
  const Row* rows;
  const Span* spans;
  const uint32_t* tables;
  uint32_t row_count;
  uint32_t span_count;
  uint32_t longest_span;
  // Split s takes pages s, s + split_count, and so on. If there are several, they meet in `partials`:
  // [row][head][split][head_size + 2].
  uint32_t split_count;
  float* partials;
};

// The warps that each split keeps busy.
uint32_t attention_warps(const Attention& attention);
void attend(Queue& queue, const Attention& attention);

}  // namespace aprhost::cuda
