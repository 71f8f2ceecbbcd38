// What the kernels take, and the functions that queue them. Pointers are to device memory. A value is
// float[rows][stride_of(width)].
#pragma once

#include <cuda_runtime.h>

#include "aprhost/abi/backend.h"
#include "plugins/backends/cuda/layout.hpp"
#include "plugins/backends/shared/activation.hpp"

namespace aprhost::cuda {

using backends::Activation;

static_assert(kPageSlots == APRH_PAGE_TOKENS);

// Throws unless `result` is cudaSuccess. `doing` completes "CUDA failed to".
void check(cudaError_t result, const char* doing);

// A stream, and what the launches need to know about its device.
struct Queue {
  cudaStream_t stream = nullptr;
  uint32_t multiprocessor_count = 0;
  uint32_t shared_bytes = 0;  // The most that a block may take.
  uint32_t l2_bytes = 0;
  // Whether a kernel may start, and fetch its weights, while the one before it still runs.
  bool overlaps = false;
  bool follows_kernel = false;
};

// Readies the kernels on the current device. Returns whether the code loaded for it can overlap.
bool load_kernels(uint32_t shared_bytes);

struct Row {
  uint32_t token;
  uint32_t position;
  uint32_t page;
  uint32_t table;  // Where its sequence's pages start among all the tables.
};

// Adjacent rows of one sequence.
struct Span {
  uint32_t first_row;
  uint32_t row_count;
};

// A value as a kernel reads it.
struct Input {
  const float* values;
  uint32_t width;
  const uint32_t* picks;  // If given, row i is row picks[i] of `values`.
  // With a scale it is normalised first, and with a bias also centred. Both are padded like a row.
  const float* norm_scale;
  const float* norm_bias;
  float epsilon;
};

// What becomes of each pair of results, in this order. Null pointers are skipped.
struct Finish {
  uint32_t width;
  uint32_t distance;  // As in first_of_pair. Zero: only the first is activated, and the two are multiplied.
  const float* biases[2];
  Activation activation;
  const float* angles;  // A value: rope's `distance` cosines, then its sines.
  const float* residual;
  float* out;
  Cache cache;
};

void embed(Queue& queue, const Matrix& table, bool by_position, const Row* rows, uint32_t row_count,
           uint32_t width, float* out);
void make_angles(Queue& queue, const float* frequencies, uint32_t head_size, const Row* rows,
                 uint32_t row_count, float* out);
void normalize(Queue& queue, const Input& input, uint32_t row_count, float* out);
// Finishes pairs whose first comes from `first` and whose second from the same row of `second`.
void pointwise(Queue& queue, const Input& first, const float* second, const Finish& finish, const Row* rows,
               uint32_t row_count);

constexpr uint32_t kMaxSegments = 3;

// Several matrices times one input.
struct Product {
  Input input;
  Matrix matrices[kMaxSegments];
  Finish finishes[kMaxSegments];
  uint32_t segment_count;
  const Row* rows;
  uint32_t row_count;
};

// For few rows. A row's result does not depend on the others.
void generation_product(Queue& queue, const Product& product);

// For many rows, which it first rounds into `scratch`. That starts as zeros.
size_t prompt_scratch_bytes(uint32_t row_count, uint32_t width);
void prompt_product(Queue& queue, const Product& product, std::byte* scratch);

constexpr uint32_t kMaxHeadSize = 1024;
constexpr uint32_t kSpanRows = 16;

struct Attention {
  const float* queries;
  float* out;
  Cache keys;
  Cache values;
  uint32_t heads_per_key;
  float scale;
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

constexpr uint32_t kMaxTopCount = 64;

size_t top_scratch_bytes(uint32_t row_count, uint32_t width);
// As aprh_output asks.
void select_top(Queue& queue, const float* logits, uint32_t row_count, uint32_t width, uint32_t top_count,
                std::byte* scratch, aprh_candidate* top);

}  // namespace aprhost::cuda
