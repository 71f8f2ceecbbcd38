// Moves the rows of a value that are still needed to its start.
#include "plugins/backends/cuda/kernels/common.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kKeptInFlight = 8;

struct KeepArguments {
  float4* values;
  const uint32_t* picks;
  uint32_t count;
};

// A thread takes four columns through all the rows in order, so none is replaced before it is read.
__global__ void __launch_bounds__(kLanes) keep_rows_kernel(const __grid_constant__ KeepArguments arguments) {
  ptx::await_inputs();
  float4* column = arguments.values + blockIdx.x * kLanes + threadIdx.x;
  const size_t stride = size_t{gridDim.x} * kLanes;
#pragma unroll 1
  for (uint32_t first = 0; first < arguments.count; first += kKeptInFlight) {
    float4 kept[kKeptInFlight];
#pragma unroll
    for (uint32_t i = 0; i < kKeptInFlight; ++i)
      kept[i] = column[arguments.picks[at_most(first + i, arguments.count - 1)] * stride];
#pragma unroll
    for (uint32_t i = 0; i < kKeptInFlight; ++i) {
      if (first + i < arguments.count) column[(first + i) * stride] = kept[i];
    }
  }
}

}  // namespace

void keep_rows(Queue& queue, float* values, uint32_t width, const uint32_t* picks, uint32_t count) {
  launch(queue, keep_rows_kernel, parts(width, kChunkValues), 1, 0,
         KeepArguments{reinterpret_cast<float4*>(values), picks, count});
}

}  // namespace aprhost::cuda
