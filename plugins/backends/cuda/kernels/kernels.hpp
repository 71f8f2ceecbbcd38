// What the kernels take, and the functions that queue them. Pointers are to device memory. A value is
// float[rows][stride_of(width)].
#pragma once

#include <cuda_runtime.h>

#include <bit>

#include "aprhost/abi/backend.h"
#include "plugins/backends/cuda/attention/cache.hpp"
#include "plugins/backends/shared/activation.hpp"

namespace aprhost::cuda {

using backends::Activation;

static_assert(kPageSlots == APRH_PAGE_TOKENS);

// Throws unless `result` is cudaSuccess. `doing` completes "CUDA failed to".
void check(cudaError_t result, const char* doing);

// Of what gain_bits gives.
constexpr float inverse_of_gain(float gain) {
  return std::bit_cast<float>(0x7F000000 - std::bit_cast<uint32_t>(gain));
}

// The shared memory that the driver keeps for each block.
constexpr uint32_t kReservedBytes = 1024;

// How each warp of a product of one or two rows asks for its weights.
struct StreamTuning {
  // The most that it orders at a time before its wait. Many loads in flight hold up the end of other kernels.
  uint32_t pace_bytes;
  // What it has L2 fetch beyond its shared memory: before its wait, and once it has staged the rows.
  uint32_t early_bytes;
  uint32_t late_bytes;
};

// A stream, and what the launches need to know about its device.
struct Queue {
  cudaStream_t stream = nullptr;
  uint32_t multiprocessor_count = 0;
  uint32_t shared_bytes = 0;       // The most that a block may take, if it leaves room for another.
  uint32_t most_shared_bytes = 0;  // And if it does not.
  // Whether a kernel may start, and fetch its weights, while the one before it still runs.
  bool can_overlap = false;
  bool overlaps = false;  // The same, unless that is switched off.
  bool follows_kernel = false;
  uint32_t stream_count = 0;  // The products of one or two rows so far.
  StreamTuning stream_tuning = {};
  bool is_reproducible = false;
  bool has_warpgroups = false;  // Whether the code that is loaded has the instructions of warpgroup.cuh.
  // Whether the host reads the results of nodes. Otherwise one with a single reader need not be written.
  bool is_observed = false;
};

// Readies the kernels on the current device. Returns whether the code loaded for it can overlap.
bool load_kernels(uint32_t shared_bytes);

struct Row {
  uint32_t token;
  uint32_t position;
  uint32_t pages[2];     // By Cache::kind.
  uint32_t tables[2];    // Where its sequence's pages start among all the tables.
  uint32_t run_rows;     // The rows of its sequence if it is the first of them, else zero.
  uint32_t run_offset;   // The rows of its sequence that come before it in the batch.
  uint32_t start_state;  // Of its sequence. APRH_NO_STATE for zeros.
  uint32_t end_state;
  uint32_t is_long;  // Whether its sequence takes the long frequencies.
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
// Row i of the value becomes its row picks[i]. The picks ascend.
void keep_rows(Queue& queue, float* values, uint32_t width, const uint32_t* picks, uint32_t count);
// Finishes the columns of `input` from `offset` on.
void pointwise(Queue& queue, const Input& input, uint32_t offset, const Finish& finish, const Row* rows,
               uint32_t row_count);

constexpr uint32_t kMaxSegments = 4;

constexpr uint32_t kMaxTopCount = 64;

size_t top_scratch_bytes(uint32_t row_count, uint32_t width);
// As aprh_output asks.
void select_top(Queue& queue, const float* logits, uint32_t row_count, uint32_t width, uint32_t top_count,
                std::byte* scratch, aprh_candidate* top);

}  // namespace aprhost::cuda
