// A convolution by itself. All rows go in parallel.
#include "plugins/backends/cuda/kernels/recurrence/recurrence.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kConvolutionWarps = 4;
constexpr uint32_t kConvolutionRows = 8;  // Of a thread.

struct ConvolutionArguments {
  Convolution convolution;
  Runs runs;
  float* out;  // Without it, no results are computed, and no states but those in place are saved.
  bool saves_in_place;
};

// The grid is (rows, columns).
__global__ void __launch_bounds__(kConvolutionWarps* kLanes)
    convolution_kernel(const __grid_constant__ ConvolutionArguments arguments) {
  ptx::await_inputs();
  const Convolution& convolution = arguments.convolution;
  const Row* rows = arguments.runs.rows;
  const uint32_t column = blockIdx.y * blockDim.x + threadIdx.x;
  if (column >= convolution.width) return;
  const float* weights = convolution.weights + size_t{column} * convolution.taps;
  for (uint32_t row = blockIdx.x; row < arguments.runs.row_count; row += gridDim.x) {
    if (arguments.out != nullptr) {
      float sum = 0;
#pragma unroll 4
      for (uint32_t t = 0; t < convolution.taps; ++t)
        sum = fmaf(weights[t], earlier_input(convolution, rows, row, convolution.taps - 1 - t, column), sum);
      arguments.out[size_t{row} * stride_of(convolution.width) + column] =
          activate(convolution.activation, 0, sum);
    }
    if (rows[row].end_state == APRH_NO_STATE) continue;
    if (saves_in_place(rows[row]) ? arguments.saves_in_place : arguments.out != nullptr)
      save_window(convolution, rows, row, column);
  }
}

}  // namespace

void convolve(Queue& queue, const Convolution& convolution, const Runs& runs, float* out) {
  // Where each run is one row, only the thread that saves a state has read it.
  const bool is_one_step = runs.count == runs.row_count;
  const dim3 grid(is_one_step ? runs.row_count : parts(runs.row_count, kConvolutionRows),
                  parts(convolution.width, kConvolutionWarps * kLanes));
  launch(queue, convolution_kernel, grid, kConvolutionWarps, 0, {convolution, runs, out, is_one_step});
  if (!is_one_step)
    launch(queue, convolution_kernel, grid, kConvolutionWarps, 0, {convolution, runs, nullptr, true});
}

}  // namespace aprhost::cuda
