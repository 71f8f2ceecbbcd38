// The kernels of the ops with a state. A run is all the rows that a batch has of one sequence.
#pragma once

#include "plugins/backends/cuda/kernels/kernels.hpp"

namespace aprhost::cuda {

// The most values that a state has for one column of the result.
constexpr uint32_t kMaxStateDepth = 256;

// The slots of one node, in the neutral layout.
struct States {
  float* values;
  size_t slot_values;
};

struct Runs {
  const Row* rows;
  const uint32_t* first_rows;
  uint32_t count;
  uint32_t row_count;
};

struct Convolution {
  const float* x;
  const float* weights;
  uint32_t taps;
  uint32_t width;
  Activation activation;
  States states;
};

void convolve(Queue& queue, const Convolution& convolution, const Runs& runs, float* out);

// The columns of a value from `offset` on.
struct Columns {
  const float* values;
  uint32_t stride;
  uint32_t offset;
};

// With the names of aprhost/abi/graph.h.
struct Delta {
  Columns q, k, v;
  // If it has weights, q, k and v are columns of its input, and go through it first.
  Convolution convolution;
  const float *a, *b, *rate, *bias;
  uint32_t head_count;
  uint32_t key_head_count;
  uint32_t key_size;
  uint32_t value_size;
  float scale;
  float epsilon;
  // With a gate, each head of the result is normalised and then multiplied by it.
  const float* gate;
  const float* norm_scale;
  float norm_epsilon;
  float norm_weight;  // 1 / value_size
  States states;
  float* out;
  Runs runs;
};

// Readies the kernels of delta_by_rows on the current device.
void load_delta_rows();
// Takes the rows of a run one after another, so a result does not depend on the batch. `arrivals` has a zero
// for each run and head of keys, and is left so. No other kernel of the step may use it.
void delta_by_rows(Queue& queue, const Delta& delta, uint32_t* arrivals);

// A state's bound, and a grid's last dimensions, hold up to here.
constexpr uint32_t kMostTiledRows = 65535;

// Readies the kernels of delta_by_tiles on the current device, and returns whether that can run them.
bool load_delta_tiles(const Queue& queue, const Delta& delta);
size_t delta_scratch_bytes(const Delta& delta, uint32_t row_count);
// Takes 16 rows of a run at once, on the tensor cores. No rate may be above zero.
void delta_by_tiles(Queue& queue, const Delta& delta, std::byte* scratch);

}  // namespace aprhost::cuda
