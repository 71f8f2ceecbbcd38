// The kernels of the ops with a state.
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

}  // namespace aprhost::cuda
