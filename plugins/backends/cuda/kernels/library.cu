// All of these are bound by memory, so each reads and writes a value once.
#include "plugins/backends/cuda/kernels/library.hpp"

#include "plugins/backends/cuda/kernels/halves.cuh"
#include "plugins/backends/cuda/kernels/values.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kDecodingWarps = 8;
constexpr uint32_t kFinishingWarps = 4;
constexpr uint32_t kFinishingRows = 4;  // That a thread has in flight.
constexpr uint32_t kFinishedRows = 8;   // By a block.
constexpr uint32_t kMostRowWarps = 32;
constexpr uint32_t kWarpChunks = 7;  // Of a row.

struct DecodingArguments {
  Product product;
  TileRange tiles;
  uint16_t* out;
};

// One warp for each chunk. A lane's eight columns of a step become adjacent.
__global__ void __launch_bounds__(kDecodingWarps* kLanes)
    decode_tiles_kernel(const __grid_constant__ DecodingArguments arguments) {
  ptx::await_inputs();
  const uint32_t chunks = arguments.product.matrices[0].chunk_count;
  const uint32_t index = blockIdx.x * kDecodingWarps + ptx::warp_index();
  const uint32_t tile = index / chunks;
  if (tile >= arguments.tiles.count) return;
  const Share share = share_of(arguments.product, arguments.tiles.first + tile, 1);
  const Matrix& matrix = arguments.product.matrices[share.segment];
  const uint32_t pair = lane_index() / 4;
  const auto gains = load<float2>(matrix.gains + 2 * (share.first_tile * kTilePairs + pair));
  constexpr uint32_t kChunkVectors = kChunkValues / 8;
  uint4* first = reinterpret_cast<uint4*>(arguments.out) +
                 (size_t{tile * kTileColumns + 2 * pair} * chunks + index % chunks) * kChunkVectors +
                 lane_index() % 4;
  uint4* second = first + chunks * kChunkVectors;
  with_form(matrix.form, [&](auto tag) {
    const HalfChunk<decltype(tag)::kValue> chunk(chunk_of(matrix, share.first_tile, index % chunks),
                                                 lane_index(), gains);
    uint4 operands[2 * kChunkSteps];
#pragma unroll
    for (uint32_t i = 0; i < 2 * kChunkSteps; ++i) operands[i] = chunk.operand(i);
#pragma unroll
    for (uint32_t step = 0; step < kChunkSteps; ++step) {
      const uint4 low = operands[2 * step];
      const uint4 high = operands[2 * step + 1];
      first[4 * step] = {low.x, low.z, high.x, high.z};
      second[4 * step] = {low.y, low.w, high.y, high.w};
    }
  });
}

// Of all by which a row of weights was multiplied. That is a power of two, so its exponent is negated.
__device__ __forceinline__ float inverse_weight_gain(Form form, float row_gain) {
  return __uint_as_float(2 * __float_as_uint(1) - (__float_as_uint(half_gain(form)) - __float_as_uint(1)) -
                         __float_as_uint(row_gain));
}

struct FinishingArguments {
  Product product;
  TileRange tiles;
  const float* sums;
  const float* inverse_gains;
  uint32_t block_rows;
};

// A thread takes one pair through several rows.
__global__ void __launch_bounds__(kFinishingWarps* kLanes)
    finish_sums_kernel(const __grid_constant__ FinishingArguments arguments) {
  ptx::await_inputs();
  const Product& product = arguments.product;
  const uint32_t index = blockIdx.x * kFinishingWarps * kLanes + threadIdx.x;
  const uint32_t pairs = arguments.tiles.count * kTilePairs;
  if (index >= pairs) return;
  const Share share = share_of(product, arguments.tiles.first + index / kTilePairs, 1);
  const uint32_t pair = share.first_tile * kTilePairs + index % kTilePairs;
  const Finish& finish = product.finishes[share.segment];
  const Matrix& matrix = product.matrices[share.segment];
  const auto gains = load<float2>(matrix.gains + 2 * pair);
  const float2 inverse = {inverse_weight_gain(matrix.form, gains.x),
                          inverse_weight_gain(matrix.form, gains.y)};
  const Ending ending(finish, product.rows, 0, pair);
  const uint32_t end = at_most((blockIdx.y + 1) * arguments.block_rows, product.row_count);
#pragma unroll 1
  for (uint32_t first = blockIdx.y * arguments.block_rows; first < end; first += kFinishingRows) {
    float2 sums[kFinishingRows];
    float scales[kFinishingRows];
    Ending endings[kFinishingRows];
#pragma unroll
    for (uint32_t i = 0; i < kFinishingRows; ++i) {
      const uint32_t row = at_most(first + i, end - 1);
      sums[i] = load<float2>(arguments.sums + 2 * (size_t{row} * pairs + index));
      scales[i] = arguments.inverse_gains[row];
    }
#pragma unroll
    for (uint32_t i = 0; i < kFinishingRows; ++i) {
      endings[i] = ending.moved(finish, product.rows, 0, at_most(first + i, end - 1));
      endings[i].read_inputs(finish);
    }
#pragma unroll
    for (uint32_t i = 0; i < kFinishingRows; ++i) {
      if (first + i >= end) break;
      endings[i].store(finish, {sums[i].x * inverse.x * scales[i], sums[i].y * inverse.y * scales[i]});
    }
  }
}

struct RowArguments {
  Input input;
  RoundedRows rounded;
  bool is_staged;  // The row waits in shared memory, and is otherwise read again from the input.
  // The rest is for a product whose results are the input.
  bool keeps_results;
  const float* sums;
  Matrix matrix;
  Finish finish;
};

// The row follows it.
struct alignas(16) RowSummary {
  uint32_t peaks[kMostRowWarps];
  Moments moments;
};

enum class RowSource { kValue, kSums, kGatedSums };

// Columns k to k + 3 of the results, with the same bits as from an Ending.
template <bool kIsGated>
__device__ __forceinline__ float4 finished_quad(const RowArguments& arguments, float scale, uint32_t k) {
  constexpr uint32_t kSides = kIsGated ? 2 : 1;
  constexpr float4 kNothing = {-0.0F, -0.0F, -0.0F, -0.0F};
  const Finish& finish = arguments.finish;
  float4 sums[kSides];
  float4 gains[kSides];
  float4 biases[kSides];
#pragma unroll
  for (uint32_t i = 0; i < kSides; ++i) {
    sums[i] = load<float4>(arguments.sums + (size_t{blockIdx.x} * finish.width + k) * kSides + 4 * i);
    gains[i] = load<float4>(arguments.matrix.gains + k * kSides + 4 * i);
    biases[i] = finish.biases[i] != nullptr ? load<float4>(finish.biases[i] + k) : kNothing;
  }
  const float4 residual =
      finish.residual != nullptr
          ? load<float4>(finish.residual + size_t{blockIdx.x} * stride_of(finish.width) + k)
          : kNothing;
  const auto at = [](float4 x, uint32_t i) { return i == 0 ? x.x : i == 1 ? x.y : i == 2 ? x.z : x.w; };
  const auto term = [&](uint32_t column, uint32_t side) {
    const uint32_t i = column * kSides + side;
    return at(sums[i / 4], i % 4) * inverse_weight_gain(arguments.matrix.form, at(gains[i / 4], i % 4)) *
               scale +
           at(biases[side], column);
  };
  const auto result = [&](uint32_t column) {
    float value = activate(finish.activation, finish.parameter, term(column, 0));
    if constexpr (kIsGated) value *= term(column, 1);
    return value + at(residual, column);
  };
  return {result(0), result(1), result(2), result(3)};
}

// One block for each row.
template <RowSource kSource>
__global__ void __launch_bounds__(kMostRowWarps* kLanes)
    round_row_kernel(const __grid_constant__ RowArguments arguments) {
  ptx::await_inputs();
  const Input& input = arguments.input;
  const uint32_t stride = stride_of(input.width);
  const uint32_t first = 4 * threadIdx.x;
  const uint32_t gap = 4 * blockDim.x;
  auto& summary = *reinterpret_cast<RowSummary*>(ptx::shared_memory());
  auto* staged = reinterpret_cast<float*>(&summary + 1);
  const float* row = row_of(input, blockIdx.x);
  uint32_t peak_bits = 0;
  if constexpr (kSource == RowSource::kValue) {
#pragma unroll 4
    for (uint32_t k = first; k < stride; k += gap) {
      const auto x = load<float4>(row + k);
      peak_bits = larger(peak_bits, magnitude_bits(x));
      if (arguments.is_staged) *reinterpret_cast<float4*>(staged + k) = x;
    }
  } else {
    const float scale = arguments.rounded.inverse_gains[blockIdx.x];
    float* out = arguments.finish.out + size_t{blockIdx.x} * stride;
#pragma unroll 1
    for (uint32_t k = first; k < stride; k += gap) {
      float4 x = {0, 0, 0, 0};
      if (k < input.width) x = finished_quad<kSource == RowSource::kGatedSums>(arguments, scale, k);
      peak_bits = larger(peak_bits, magnitude_bits(x));
      if (arguments.is_staged) *reinterpret_cast<float4*>(staged + k) = x;
      if (arguments.keeps_results || !arguments.is_staged) *reinterpret_cast<float4*>(out + k) = x;
    }
  }
  if (arguments.is_staged) row = staged;

  Moments moments;
  if (input.norm_scale != nullptr) {
    __syncthreads();
    if (ptx::warp_index() == 0) {
      moments = measure(input, row);
      if (threadIdx.x == 0) summary.moments = moments;
    }
    __syncthreads();
    moments = summary.moments;
    peak_bits = 0;
#pragma unroll 2
    for (uint32_t k = first; k < stride; k += gap)
      peak_bits = larger(peak_bits, magnitude_bits(read_quad(input, row, moments, k)));
  }
  peak_bits = largest_of_lanes<kLanes>(peak_bits);
  if (lane_index() == 0) summary.peaks[threadIdx.x / kLanes] = peak_bits;
  __syncthreads();
  peak_bits = largest_of_lanes<kLanes>(lane_index() < blockDim.x / kLanes ? summary.peaks[lane_index()] : 0);
  const float gain = __uint_as_float(gain_bits(peak_bits));
  if (threadIdx.x == 0) arguments.rounded.inverse_gains[blockIdx.x] = 1 / gain;

  // Quad t of each half of a step goes where the decoder puts it.
  uint16_t* halves = arguments.rounded.halves + size_t{blockIdx.x} * stride;
  const uint32_t place = threadIdx.x % 4 * 8 + threadIdx.x / 4 % 2 * 4;
#pragma unroll 2
  for (uint32_t k = first; k < stride; k += gap) {
    const float4 x = read_quad(input, row, moments, k);
    *reinterpret_cast<uint2*>(halves + k / kStepValues * kStepValues + place) = {
        ptx::round_to_halves(x.x * gain, x.z * gain), ptx::round_to_halves(x.y * gain, x.w * gain)};
  }
}

void launch_rows(Queue& queue, void (*kernel)(RowArguments), uint32_t row_count, RowArguments arguments) {
  const uint32_t chunks = parts(arguments.input.width, kChunkValues);
  const size_t staged_bytes = sizeof(RowSummary) + size_t{chunks} * kChunkValues * sizeof(float);
  arguments.is_staged = staged_bytes <= queue.shared_bytes;
  launch(queue, kernel, row_count, at_most(parts(chunks, kWarpChunks), kMostRowWarps),
         arguments.is_staged ? staged_bytes : sizeof(RowSummary), arguments);
}

}  // namespace

void load_library_kernels(const Queue& queue) {
  for (const auto kernel : {round_row_kernel<RowSource::kValue>, round_row_kernel<RowSource::kSums>,
                            round_row_kernel<RowSource::kGatedSums>}) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(queue.shared_bytes)),
          "reserve shared memory");
  }
}

void round_to_rows(Queue& queue, const Input& input, uint32_t row_count, RoundedRows out) {
  launch_rows(queue, round_row_kernel<RowSource::kValue>, row_count, {input, out});
}

void decode_tiles(Queue& queue, const Product& product, TileRange tiles, uint16_t* out) {
  launch(queue, decode_tiles_kernel, parts(tiles.count * product.matrices[0].chunk_count, kDecodingWarps),
         kDecodingWarps, 0, DecodingArguments{product, tiles, out});
}

void finish_sums(Queue& queue, const Product& product, TileRange tiles, const float* sums, RoundedRows rows) {
  constexpr uint32_t kMostRowBlocks = 65535;
  const uint32_t block_rows = kFinishedRows * parts(product.row_count, kMostRowBlocks);
  const dim3 grid(parts(tiles.count * kTilePairs, kFinishingWarps * kLanes),
                  parts(product.row_count, block_rows));
  launch(queue, finish_sums_kernel, grid, kFinishingWarps, 0,
         FinishingArguments{product, tiles, sums, rows.inverse_gains, block_rows});
}

void finish_and_round(Queue& queue, const Product& product, const float* sums, const Input& next,
                      bool keeps_results, RoundedRows rows) {
  const Finish& finish = product.finishes[0];
  launch_rows(
      queue,
      finish.distance == 0 ? round_row_kernel<RowSource::kGatedSums> : round_row_kernel<RowSource::kSums>,
      product.row_count, {next, rows, false, keeps_results, sums, product.matrices[0], finish});
}

}  // namespace aprhost::cuda
