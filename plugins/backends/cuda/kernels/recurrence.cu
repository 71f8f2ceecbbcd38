// The ops with a state. The block of a sequence's first row takes it through all its rows, one after another.
// A block is one warp, and each lane keeps one column of the state in shared memory, for itself alone.
#include "plugins/backends/cuda/kernels/recurrence.hpp"
#include "plugins/backends/cuda/kernels/values.cuh"

namespace aprhost::cuda {
namespace {

// A lane's values: `depth` of them, which in a slot lie `pitch` apart from `first` on.
struct Column {
  const States& states;
  uint32_t depth;
  size_t first;
  uint32_t pitch;

  __device__ __forceinline__ float& operator[](uint32_t i) const {
    return reinterpret_cast<float*>(ptx::shared_memory())[i * kLanes + threadIdx.x];
  }
  __device__ __forceinline__ float& stored(uint32_t slot, uint32_t i) const {
    return states.values[slot * states.slot_values + first + size_t{i} * pitch];
  }
  __device__ __forceinline__ void load(uint32_t slot) const {
#pragma unroll 8
    for (uint32_t i = 0; i < depth; ++i) (*this)[i] = slot != APRH_NO_STATE ? stored(slot, i) : 0;
  }
  __device__ __forceinline__ void save(uint32_t slot) const {
    if (slot == APRH_NO_STATE) return;
#pragma unroll 8
    for (uint32_t i = 0; i < depth; ++i) stored(slot, i) = (*this)[i];
  }
};

// The grid is (rows, columns).
__global__ void __launch_bounds__(kLanes) convolution_kernel(const __grid_constant__ Convolution arguments) {
  ptx::await_inputs();
  const Finish& finish = arguments.finish;
  const uint32_t end = blockIdx.x + arguments.rows[blockIdx.x].run_rows;
  const uint32_t column = blockIdx.y * kLanes + threadIdx.x;
  if (end == blockIdx.x || column >= finish.width) return;
  const Column state = {arguments.states, arguments.taps - 1, column, finish.width};
  const float* weights = arguments.weights + size_t{column} * arguments.taps;
  state.load(arguments.rows[blockIdx.x].start_state);
  for (uint32_t row = blockIdx.x; row < end; ++row) {
    const size_t index = size_t{row} * stride_of(finish.width) + column;
    const float newest = arguments.x[index];
    float sum = weights[state.depth] * newest;
    for (uint32_t t = 0; t < state.depth; ++t) {
      sum = fmaf(weights[t], state[t], sum);
      state[t] = t + 1 < state.depth ? state[t + 1] : newest;
    }
    finish.out[index] = activate(finish.activation, 0, sum);
    state.save(arguments.rows[row].end_state);
  }
}

// The grid is (rows, heads, columns).
__global__ void __launch_bounds__(kLanes) delta_kernel(const __grid_constant__ Delta delta) {
  ptx::await_inputs();
  const uint32_t end = blockIdx.x + delta.rows[blockIdx.x].run_rows;
  if (end == blockIdx.x) return;
  const uint32_t head = blockIdx.y;
  const uint32_t size = delta.key_size;
  const uint32_t column = blockIdx.z * kLanes + threadIdx.x;
  const bool has_column = column < delta.value_size;  // Spare lanes still shuffle.
  const Column state = {delta.states, size, size_t{head} * size * delta.value_size + column,
                        delta.value_size};
  if (has_column) state.load(delta.rows[blockIdx.x].start_state);
  for (uint32_t row = blockIdx.x; row < end; ++row) {
    const size_t key =
        size_t{row} * stride_of(delta.key_head_count * size) + head % delta.key_head_count * size;
    const float* q = delta.q + key;
    const float* k = delta.k + key;
    const float q_gain = delta.scale * gain_of(q, size, 1, delta.epsilon);
    const float k_gain = gain_of(k, size, 1, delta.epsilon);
    if (!has_column) continue;
    const size_t gate = size_t{row} * stride_of(delta.head_count) + head;
    const float a = delta.a[gate] + delta.bias[head];
    const float decay = expf(delta.rate[head] * (larger(0.0F, a) + log1pf(expf(-fabsf(a)))));
    float recalled = 0;
#pragma unroll 8
    for (uint32_t i = 0; i < size; ++i) recalled = fmaf(k[i], state[i], recalled);
    const size_t index =
        size_t{row} * stride_of(delta.head_count * delta.value_size) + head * delta.value_size + column;
    const float change = (delta.v[index] - recalled * k_gain * decay) *
                         activate(Activation::kSigmoid, 0, delta.b[gate]) * k_gain;
    float result = 0;
#pragma unroll 8
    for (uint32_t i = 0; i < size; ++i) {
      const float value = fmaf(k[i], change, state[i] * decay);
      state[i] = value;
      result = fmaf(q[i], value, result);
    }
    delta.out[index] = result * q_gain;
    state.save(delta.rows[row].end_state);
  }
}

}  // namespace

void convolve(Queue& queue, const Convolution& convolution, uint32_t row_count) {
  launch(queue, convolution_kernel, dim3(row_count, parts(convolution.finish.width, kLanes)), 1,
         sizeof(float) * kLanes * (convolution.taps - 1), convolution);
}

void gated_delta(Queue& queue, const Delta& delta, uint32_t row_count) {
  launch(queue, delta_kernel, dim3(row_count, delta.head_count, parts(delta.value_size, kLanes)), 1,
         sizeof(float) * kLanes * delta.key_size, delta);
}

}  // namespace aprhost::cuda
