// Embeddings, angles, and the ops that could not join a product.
#include "plugins/backends/cuda/kernels/values.cuh"
#include "plugins/backends/cuda/kernels/weights.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kWarps = 4;
constexpr uint32_t kThreads = kWarps * kLanes;

struct EmbedArguments {
  Matrix table;
  bool by_position;
  const Row* rows;
  uint32_t width;
  float* out;
};

template <Form kForm>
__device__ __forceinline__ float4 decode_quad(const std::byte* chunk, uint32_t lane, uint32_t half_step,
                                              uint32_t side) {
  if constexpr (is_float(kForm)) {
    float4 sides[2];
    load_floats<kForm>(chunk, lane, half_step, sides);
    return side == 0 ? sides[0] : sides[1];
  } else {
    const QuantizedChunk<kForm> weights(chunk, lane);
    const uint32_t codes = weights.codes(half_step / 2, half_step % 2, side);
    const Factors factors = weights.factors(half_step / 2, half_step % 2, side);
    const float scale = factors.scale * layout_of(kForm).unit();
    const auto value = [&](uint32_t i) {
      const float product = scale * static_cast<int8_t>(codes >> 8 * i);
      return layout_of(kForm).has_minimum ? product + factors.minimum : product;
    };
    return {value(0), value(1), value(2), value(3)};
  }
}

// The grid is (rows, chunks), with one warp in a block.
__global__ void __launch_bounds__(kLanes) embed_kernel(const __grid_constant__ EmbedArguments arguments) {
  ptx::admit_next_kernel();
  const Row row = arguments.rows[blockIdx.x];
  const uint32_t entry = arguments.by_position ? row.position : row.token;
  const std::byte* chunk = chunk_of(arguments.table, entry / 2 / kTilePairs, blockIdx.y);
  const uint32_t lane = entry / 2 % kTilePairs * 4 + threadIdx.x % 4;
  float4 quad = {0, 0, 0, 0};
  with_form(arguments.table.form, [&](auto tag) {
    quad = decode_quad<decltype(tag)::kValue>(chunk, lane, threadIdx.x / 4, entry % 2);
  });
  ptx::await_earlier_kernels();
  const float values[4] = {quad.x, quad.y, quad.z, quad.w};
  const uint32_t column = blockIdx.y * kChunkValues + 4 * threadIdx.x;
  float* out = arguments.out + size_t{blockIdx.x} * stride_of(arguments.width) + column;
#pragma unroll
  for (uint32_t i = 0; i < 4; ++i) {
    if (column + i < arguments.width) out[i] = values[i];
  }
}

struct AngleArguments {
  const float* frequencies;
  const float* long_frequencies;
  uint32_t pair_count;
  float gain;
  const Row* rows;
  float* out;
};

// One block for each row.
__global__ void __launch_bounds__(kThreads) angles_kernel(const __grid_constant__ AngleArguments arguments) {
  ptx::admit_next_kernel();
  ptx::await_earlier_kernels();
  const uint32_t count = arguments.pair_count;
  const Row& row = arguments.rows[blockIdx.x];
  const float* frequencies = row.is_long != 0 ? arguments.long_frequencies : arguments.frequencies;
  float* out = arguments.out + size_t{blockIdx.x} * stride_of(2 * count);
  for (uint32_t i = threadIdx.x; i < count; i += kThreads) {
    float sine;
    float cosine;
    sincosf(row.position * frequencies[i], &sine, &cosine);
    out[i] = cosine * arguments.gain;
    out[count + i] = sine * arguments.gain;
  }
}

struct NormArguments {
  Input input;
  const float* residual;
  float* out;
};

constexpr uint32_t kNormWarps = 16;

// For a whole block. The rare norms are measured by each warp for itself.
__device__ __forceinline__ Moments measure_together(const Input& input, const float* row) {
  if (input.norm_bias != nullptr) return measure(input, row);
  float squares = 0;
#pragma unroll 4
  for (uint32_t k = 4 * threadIdx.x; k < input.width; k += 4 * blockDim.x)
    squares += sum_of_squares(load<float4>(row + k));
  auto* sums = reinterpret_cast<float*>(ptx::shared_memory());
  squares = sum_of_lanes<kLanes>(squares);
  if (lane_index() == 0) sums[threadIdx.x / kLanes] = squares;
  __syncthreads();
  const uint32_t warp = lane_index() % kNormWarps;
  return rms_moments(input, row, sum_of_lanes<kNormWarps>(warp < blockDim.x / kLanes ? sums[warp] : 0));
}

// One block for each row.
__global__ void __launch_bounds__(kNormWarps* kLanes)
    norm_kernel(const __grid_constant__ NormArguments arguments) {
  const Input& input = arguments.input;
  ptx::admit_next_kernel();
  if (threadIdx.x < kLanes) ptx::prefetch_to_l2(input.norm_scale, stride_of(input.width) * sizeof(float));
  ptx::await_earlier_kernels();
  const float* row = row_of(input, blockIdx.x);
  const Moments moments = measure_together(input, row);
  const size_t start = size_t{blockIdx.x} * stride_of(input.width);
#pragma unroll 1
  for (uint32_t k = 4 * threadIdx.x; k < input.width; k += 4 * blockDim.x) {
    const float4 quad = read_quad(input, row, moments, k);
    const float4 more =
        arguments.residual != nullptr ? load<float4>(arguments.residual + start + k) : float4{0, 0, 0, 0};
    const float values[4] = {quad.x + more.x, quad.y + more.y, quad.z + more.z, quad.w + more.w};
#pragma unroll
    for (uint32_t i = 0; i < 4; ++i) {
      if (k + i < input.width) arguments.out[start + k + i] = values[i];
    }
  }
}

struct PointwiseArguments {
  Input input;
  uint32_t offset;
  Finish finish;
  const Row* rows;
};

// The grid is (rows, columns).
__global__ void __launch_bounds__(kThreads)
    pointwise_kernel(const __grid_constant__ PointwiseArguments arguments) {
  ptx::await_inputs();
  const Finish& finish = arguments.finish;
  const uint32_t column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= finish.width) return;
  const float value = row_of(arguments.input, blockIdx.x)[arguments.offset + column];
  store_result(finish, arguments.rows, blockIdx.x, column,
               activate(finish.activation, finish.parameter, value));
}

}  // namespace

void embed(Queue& queue, const Matrix& table, bool by_position, const Row* rows, uint32_t row_count,
           uint32_t width, float* out) {
  launch(queue, embed_kernel, dim3(row_count, table.chunk_count), 1, 0,
         {table, by_position, rows, width, out});
}

void make_angles(Queue& queue, const float* frequencies, const float* long_frequencies, uint32_t pair_count,
                 float gain, const Row* rows, uint32_t row_count, float* out) {
  launch(queue, angles_kernel, row_count, kWarps, 0,
         {frequencies, long_frequencies, pair_count, gain, rows, out});
}

void normalize(Queue& queue, const Input& input, const float* residual, uint32_t row_count, float* out) {
  launch(queue, norm_kernel, row_count, at_most(parts(input.width, kChunkValues), kNormWarps),
         kNormWarps * sizeof(float), {input, residual, out});
}

void pointwise(Queue& queue, const Input& input, uint32_t offset, const Finish& finish, const Row* rows,
               uint32_t row_count) {
  const dim3 grid(row_count, parts(finish.width, kThreads));
  launch(queue, pointwise_kernel, grid, kWarps, 0, {input, offset, finish, rows});
}

}  // namespace aprhost::cuda
