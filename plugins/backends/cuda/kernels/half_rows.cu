// Rounds the rows of an input to f16, once for all the blocks of a product.
#include "plugins/backends/cuda/kernels/tiles.hpp"
#include "plugins/backends/cuda/kernels/values.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kMostRoundingWarps = 32;
constexpr uint32_t kRoundedQuads = 4;  // That a thread has in flight.

struct RoundingArguments {
  Input input;
  HalfRows out;
};

struct RowSize {
  float squares;       // Before the norm.
  uint32_t peak_bits;  // After it.
};

// Calls `body` with the first column of each of the thread's quads, and the quad before and after the norm.
template <class Body>
__device__ __forceinline__ void each_quad(const Input& input, const float* values, Moments moments,
                                          Body body) {
  const uint32_t end = stride_of(input.width);
#pragma unroll 1
  for (uint32_t first = 4 * threadIdx.x; first < end; first += 4 * kRoundedQuads * blockDim.x) {
    float4 raw[kRoundedQuads];
    float4 normed[kRoundedQuads];
#pragma unroll
    for (uint32_t i = 0; i < kRoundedQuads; ++i)
      raw[i] = load<float4>(values + at_most(first + 4 * i * blockDim.x, end - 4));
#pragma unroll
    for (uint32_t i = 0; i < kRoundedQuads; ++i)
      normed[i] = normed_quad(input, raw[i], moments, at_most(first + 4 * i * blockDim.x, end - 4));
#pragma unroll
    for (uint32_t i = 0; i < kRoundedQuads; ++i) {
      if (first + 4 * i * blockDim.x < end) body(first + 4 * i * blockDim.x, raw[i], normed[i]);
    }
  }
}

// For a whole block. `shared` has room for each warp.
__device__ __forceinline__ RowSize size_of_row(const Input& input, const float* values, Moments moments,
                                               RowSize* shared) {
  RowSize size = {};
  each_quad(input, values, moments, [&](uint32_t, float4 x, float4 normed) {
    size.squares += fmaf(x.x, x.x, x.y * x.y) + fmaf(x.z, x.z, x.w * x.w);
    size.peak_bits = larger(size.peak_bits, magnitude_bits(normed));
  });
  const auto of_lanes = [](RowSize own) -> RowSize {
    return {sum_of_lanes<kLanes>(own.squares), largest_of_lanes<kLanes>(own.peak_bits)};
  };
  size = of_lanes(size);
  if (lane_index() == 0) shared[threadIdx.x / kLanes] = size;
  __syncthreads();
  return of_lanes(lane_index() < blockDim.x / kLanes ? shared[lane_index()] : RowSize{});
}

// The first 11 bits, which an f16 holds.
__device__ __forceinline__ float high_part(float value) {
  return __uint_as_float(__float_as_uint(value) & 0xFFFFE000);
}

// For a whole warp, whose lanes have adjacent quads. Neighbours trade, so that one stores four even columns
// and the other four odd ones.
__device__ __forceinline__ void store_quad(uint16_t* row, uint32_t k, float4 x) {
  const uint32_t even = ptx::round_to_halves(x.x, x.z);
  const uint32_t odd = ptx::round_to_halves(x.y, x.w);
  const bool is_second = k % 8 != 0;
  const uint32_t traded = __shfl_xor_sync(kAllLanes, is_second ? even : odd, 1);
  *reinterpret_cast<uint2*>(row + k / 16 * 16 + k % 8 * 2 + k % 16 / 8 * 4) =
      is_second ? uint2{traded, odd} : uint2{even, traded};
}

// One block for each row. The gain of an RMS norm is left to the sums, so that one round finds it and the
// peak. Only a centred norm, or squares that overflow, need the moments first.
__global__ void __launch_bounds__(kMostRoundingWarps* kLanes)
    round_rows_kernel(const __grid_constant__ RoundingArguments arguments) {
  const Input& input = arguments.input;
  const HalfRows& out = arguments.out;
  // The product can fetch its weights as soon as the one before leaves room.
  ptx::admit_next_kernel();
  ptx::await_earlier_kernels();
  const float* values = row_of(input, blockIdx.x);
  auto* shared = reinterpret_cast<RowSize*>(ptx::shared_memory());
  Moments moments;
  RowSize size = size_of_row(input, values, moments, shared);
  float factor = 1;
  if (input.norm_scale != nullptr) {
    if (input.norm_bias == nullptr && size.squares != INFINITY) {
      factor = 1 / sqrtf(size.squares / input.width + input.epsilon);
    } else {
      moments = measure(input, values);
      size = size_of_row(input, values, moments, shared + kMostRoundingWarps);
    }
  }
  const float gain = __uint_as_float(gain_bits(size.peak_bits));
  if (threadIdx.x == 0) out.factors[blockIdx.x] = factor / gain;
  const uint32_t stride = stride_of(input.width);
  uint16_t* row = out.halves + size_t{blockIdx.x} * out.term_count * stride;
  each_quad(input, values, moments, [&](uint32_t k, float4, float4 x) {
    x = {x.x * gain, x.y * gain, x.z * gain, x.w * gain};
    if (out.term_count == 2) {
      const float4 high = {high_part(x.x), high_part(x.y), high_part(x.z), high_part(x.w)};
      store_quad(row + stride, k, {x.x - high.x, x.y - high.y, x.z - high.z, x.w - high.w});
      x = high;
    }
    store_quad(row, k, x);
  });
}

}  // namespace

void round_rows(Queue& queue, const Input& input, uint32_t row_count, const HalfRows& out) {
  const uint32_t most = row_count <= queue.multiprocessor_count ? kMostRoundingWarps : 8;
  const uint32_t warps = at_most(parts(input.width, kRoundedQuads * kChunkValues), most);
  launch(queue, round_rows_kernel, row_count, warps, 2 * kMostRoundingWarps * sizeof(RowSize), {input, out});
}

}  // namespace aprhost::cuda
