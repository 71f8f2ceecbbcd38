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
  uint32_t pages[2];     // By Cache::kind.
  uint32_t tables[2];    // Where its sequence's pages start among all the tables.
  uint32_t run_rows;     // The rows of its sequence if it is the first of them, else zero.
  uint32_t start_state;  // APRH_NO_STATE for zeros.
  uint32_t end_state;
  uint32_t is_long;  // Whether its sequence takes the long frequencies.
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

// What becomes of each pair of results, in this order. Null pointers are skipped. Results with `angles`, and
// those for the cache, have no multiplier and no residual.
struct Finish {
  uint32_t width;
  uint32_t distance;  // As in first_of_pair. Zero: only the first is activated, and the two are multiplied.
  const float* biases[2];
  Activation activation;
  float parameter;          // Of the activation.
  const float* angles;      // A value: rope's `distance` cosines, then its sines.
  const float* multiplier;  // A value, which may be `out`.
  const float* residual;
  float* out;
  Cache cache;  // Only prepare_heads can fill one of float32.
};

void embed(Queue& queue, const Matrix& table, bool by_position, const Row* rows, uint32_t row_count,
           uint32_t width, float* out);
void make_angles(Queue& queue, const float* frequencies, const float* long_frequencies, uint32_t pair_count,
                 float gain, const Row* rows, uint32_t row_count, float* out);
// `residual` may be null.
void normalize(Queue& queue, const Input& input, const float* residual, uint32_t row_count, float* out);
// Finishes the columns of `input` from `offset` on.
void pointwise(Queue& queue, const Input& input, uint32_t offset, const Finish& finish, const Row* rows,
               uint32_t row_count);

constexpr uint32_t kMaxSegments = 3;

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

// Adjacent rows that a block takes through one matrix.
struct Pass {
  uint32_t first_row;
  uint32_t row_count;  // May be zero.
  uint32_t expert;
};

// The most rows in a pass.
constexpr uint32_t kGenerationPassRows = 8;
constexpr uint32_t kPromptPassRows = 64;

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
};

// For few rows. A row's result does not depend on the others.
void generation_product(Queue& queue, const Product& product);

// For many rows, which it first rounds into `scratch`. That starts as zeros. With `passes`, each counts as
// kPromptPassRows rows.
size_t prompt_scratch_bytes(uint32_t row_count, uint32_t width);
void prompt_product(Queue& queue, const Product& product, std::byte* scratch);
// The same with each activation as the sum of two f16, which is twice the work. Not for experts.
size_t precise_prompt_scratch_bytes(uint32_t row_count, uint32_t width);
void precise_prompt_product(Queue& queue, const Product& product, std::byte* scratch);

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

// The most values that a state has for one column of the result.
constexpr uint32_t kMaxStateDepth = 256;

// The slots of one node, in the neutral layout.
struct States {
  float* values;
  size_t slot_values;
};

struct Convolution {
  const float* x;
  const float* weights;
  uint32_t taps;
  States states;
  Finish finish;
  const Row* rows;
};

void convolve(Queue& queue, const Convolution& convolution, uint32_t row_count);

// With the names of aprhost/abi/graph.h.
struct Delta {
  const float *q, *k, *v, *a, *b, *rate, *bias;
  uint32_t head_count;
  uint32_t key_head_count;
  uint32_t key_size;
  uint32_t value_size;
  float scale;
  float epsilon;
  States states;
  float* out;
  const Row* rows;
};

void gated_delta(Queue& queue, const Delta& delta, uint32_t row_count);

constexpr uint32_t kMaxHeadSize = 1024;
constexpr uint32_t kSpanRows = 16;
constexpr uint32_t kMostSplits = 64;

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

constexpr uint32_t kMaxTopCount = 64;

size_t top_scratch_bytes(uint32_t row_count, uint32_t width);
// As aprh_output asks.
void select_top(Queue& queue, const float* logits, uint32_t row_count, uint32_t width, uint32_t top_count,
                std::byte* scratch, aprh_candidate* top);

}  // namespace aprhost::cuda
