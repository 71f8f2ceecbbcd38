// All of these are bound by memory, so each reads and writes a value once.
#include "plugins/backends/cuda/kernels/products/library.hpp"

#include <algorithm>

#include "plugins/backends/cuda/kernels/products/halves.cuh"
#include "plugins/backends/cuda/kernels/values.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kDecodingWarps = 8;
constexpr uint32_t kFinishingWarps = 4;
constexpr uint32_t kFinishedRows = 4;  // By a block.
constexpr uint32_t kMostRowWarps = 16;
constexpr uint32_t kWarpChunks = 2;  // The least of a row.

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

// What follows finishes four columns at a time, and gives the same bits as an Ending.

template <class Function, class... Quads>
__device__ __forceinline__ float4 each_column(Function function, Quads... quads) {
  return {function(quads.x...), function(quads.y...), function(quads.z...), function(quads.w...)};
}

// Adding what it gives for null changes nothing.
__device__ __forceinline__ float4 addends_at(const float* values, size_t index) {
  return values != nullptr ? load<float4>(values + index) : float4{-0.0F, -0.0F, -0.0F, -0.0F};
}

__device__ __forceinline__ float4 added(float4 a, float4 b) {
  return each_column([](float x, float y) { return x + y; }, a, b);
}

__device__ __forceinline__ float4 activated(const Finish& finish, float4 x) {
  if (finish.activation == Activation::kNone) return x;
  return each_column([&](float value) { return activate(finish.activation, finish.parameter, value); }, x);
}

// Of all by which four rows of weights were multiplied. Those are powers of two, so the exponents are
// negated.
__device__ __forceinline__ float4 inverse_gains_at(const Matrix& matrix, uint32_t index) {
  const uint32_t bits = 3 * __float_as_uint(1) - __float_as_uint(half_gain(matrix.form));
  return each_column([&](float gain) { return __uint_as_float(bits - __float_as_uint(gain)); },
                     load<float4>(matrix.gains + index));
}

__device__ __forceinline__ float4 without_gains(float4 sums, float4 inverse_gains, float inverse_row_gain) {
  return each_column([&](float sum, float inverse) { return sum * inverse * inverse_row_gain; }, sums,
                     inverse_gains);
}

// One side of four pairs.
__device__ __forceinline__ float4 side_of(float4 low, float4 high, uint32_t side) {
  return side == 0 ? float4{low.x, low.z, high.x, high.z} : float4{low.y, low.w, high.y, high.w};
}

// Columns k to k + 3 of a product whose distance is zero.
__device__ __forceinline__ float4 gated(const Finish& finish, float4 low, float4 high, uint32_t k) {
  return each_column([](float gate, float factor) { return gate * factor; },
                     activated(finish, added(side_of(low, high, 0), addends_at(finish.biases[0], k))),
                     added(side_of(low, high, 1), addends_at(finish.biases[1], k)));
}

// Whether each side of four pairs is a whole quad where it goes.
constexpr bool is_in_quads(const Finish& finish) {
  const bool is_adjacent =
      finish.out != nullptr || (finish.cache.head_size % 4 == 0 && finish.cache.offset(0, 3) == 3);
  return is_adjacent && finish.width % kTileColumns == 0 && finish.multiplier == nullptr &&
         (finish.distance % 4 == 0 || (finish.distance == 1 && finish.angles == nullptr));
}

__device__ __forceinline__ void store_quad(const Finish& finish, size_t index, float4 x) {
  if (finish.out != nullptr) {
    *reinterpret_cast<float4*>(finish.out + index) = added(x, addends_at(finish.residual, index));
    return;
  }
  x = each_column([&](float value) { return finish.cache.to_stored(value); }, x);
  *reinterpret_cast<uint2*>(finish.cache.halves() + index) = {ptx::round_to_halves(x.x, x.y),
                                                              ptx::round_to_halves(x.z, x.w)};
}

struct FinishingArguments {
  Product product;
  TileRange tiles;
  const float* sums;
  const float* inverse_gains;
  uint32_t block_rows;
};

// A thread takes four pairs through a few rows.
template <bool kIsInQuads>
__global__ void __launch_bounds__(kFinishingWarps* kLanes)
    finish_sums_kernel(const __grid_constant__ FinishingArguments arguments) {
  ptx::await_inputs();
  const Product& product = arguments.product;
  const uint32_t index = 4 * (blockIdx.x * kFinishingWarps * kLanes + threadIdx.x);
  const uint32_t pairs = arguments.tiles.count * kTilePairs;
  if (index >= pairs) return;
  const Share share = share_of(product, arguments.tiles.first + index / kTilePairs, 1);
  const uint32_t pair = share.first_tile * kTilePairs + index % kTilePairs;
  const Finish& finish = product.finishes[share.segment];
  const float4 low_gains = inverse_gains_at(product.matrices[share.segment], 2 * pair);
  const float4 high_gains = inverse_gains_at(product.matrices[share.segment], 2 * pair + 4);
  const uint32_t first = first_of_pair(pair, finish.distance);
  const uint32_t second = first + (finish.distance == 1 ? 4 : finish.distance);
  // An index is the sum of a row's part and a column's.
  const size_t origin = index_of(finish, product.rows, 0, 0);
  const auto first_place = static_cast<uint32_t>(index_of(finish, product.rows, 0, first) - origin);
  const auto second_place = static_cast<uint32_t>(index_of(finish, product.rows, 0, second) - origin);
  const uint32_t angle = finish.angles != nullptr ? pair % finish.distance : 0;
  const uint32_t end = at_most((blockIdx.y + 1) * arguments.block_rows, product.row_count);
#pragma unroll 1
  for (uint32_t row = blockIdx.y * arguments.block_rows; row < end; ++row) {
    const float* sums = arguments.sums + 2 * (size_t{row} * pairs + index);
    const float4 low = without_gains(load<float4>(sums), low_gains, arguments.inverse_gains[row]);
    const float4 high = without_gains(load<float4>(sums + 4), high_gains, arguments.inverse_gains[row]);
    if constexpr (!kIsInQuads) {
#pragma unroll 1
      for (uint32_t i = 0; i < 4; ++i) {
        const float4 two = i < 2 ? low : high;
        Ending ending(finish, product.rows, row, pair + i);
        ending.read_inputs(finish);
        ending.store(finish, i % 2 == 0 ? float2{two.x, two.y} : float2{two.z, two.w});
      }
    } else {
      const size_t start = index_of(finish, product.rows, row, 0);
      if (finish.distance == 0) {
        store_quad(finish, start + first_place, gated(finish, low, high, first));
        continue;
      }
      float4 a = finish.distance == 1 ? low : side_of(low, high, 0);
      float4 b = finish.distance == 1 ? high : side_of(low, high, 1);
      a = activated(finish, added(a, addends_at(finish.biases[0], first)));
      b = activated(finish, added(b, addends_at(finish.biases[1], second)));
      if (finish.angles != nullptr) {
        const float* angles = finish.angles + size_t{row} * stride_of(2 * finish.distance) + angle;
        const auto cosines = load<float4>(angles);
        const auto sines = load<float4>(angles + finish.distance);
        const float4 turned = each_column(
            [](float x, float y, float c, float s) { return fmaf(x, c, -y * s); }, a, b, cosines, sines);
        b = each_column([](float x, float y, float c, float s) { return fmaf(x, s, y * c); }, a, b, cosines,
                        sines);
        a = turned;
      }
      store_quad(finish, start + first_place, a);
      store_quad(finish, start + second_place, b);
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
  float squares[kMostRowWarps];
  Moments moments;
};

enum class RowSource { kValue, kSums, kGatedSums };

// Columns k to k + 3 of the block's row.
template <bool kIsGated>
__device__ __forceinline__ float4 finished_quad(const RowArguments& arguments, float inverse_gain,
                                                uint32_t k) {
  constexpr uint32_t kSides = kIsGated ? 2 : 1;
  const Finish& finish = arguments.finish;
  const float4 residual = addends_at(finish.residual, size_t{blockIdx.x} * stride_of(finish.width) + k);
  const auto sums_at = [&](uint32_t index) {
    return without_gains(load<float4>(arguments.sums + size_t{blockIdx.x} * finish.width * kSides + index),
                         inverse_gains_at(arguments.matrix, index), inverse_gain);
  };
  if constexpr (kIsGated) {
    return added(gated(finish, sums_at(2 * k), sums_at(2 * k + 4), k), residual);
  } else {
    return added(activated(finish, added(sums_at(k), addends_at(finish.biases[0], k))), residual);
  }
}

// For a whole block, each of whose threads has the sum of some squares.
__device__ __forceinline__ Moments moments_of_row(const Input& input, const float* row, float squares,
                                                  RowSummary& summary) {
  squares = sum_of_lanes<kLanes>(squares);
  if (lane_index() == 0) summary.squares[threadIdx.x / kLanes] = squares;
  __syncthreads();
  squares = sum_of_lanes<kLanes>(lane_index() < blockDim.x / kLanes ? summary.squares[lane_index()] : 0);
  if (input.norm_bias == nullptr && squares != INFINITY)
    return {0, 1 / sqrtf(squares / input.width + input.epsilon)};
  if (ptx::warp_index() == 0) {
    const Moments moments = measure(input, row);
    if (threadIdx.x == 0) summary.moments = moments;
  }
  __syncthreads();
  return summary.moments;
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
  float squares = 0;
  const auto take = [&](uint32_t k, float4 x) {
    peak_bits = larger(peak_bits, magnitude_bits(x));
    squares = fmaf(x.x, x.x, fmaf(x.y, x.y, fmaf(x.z, x.z, fmaf(x.w, x.w, squares))));
    if (arguments.is_staged) *reinterpret_cast<float4*>(staged + k) = x;
  };
  if constexpr (kSource == RowSource::kValue) {
#pragma unroll 2
    for (uint32_t k = first; k < stride; k += gap) take(k, load<float4>(row + k));
  } else {
    const float inverse_gain = arguments.rounded.inverse_gains[blockIdx.x];
    float* out = arguments.finish.out + size_t{blockIdx.x} * stride;
#pragma unroll 1
    for (uint32_t k = first; k < stride; k += gap) {
      float4 x = {0, 0, 0, 0};
      if (k < input.width) x = finished_quad<kSource == RowSource::kGatedSums>(arguments, inverse_gain, k);
      take(k, x);
      if (arguments.keeps_results || !arguments.is_staged) *reinterpret_cast<float4*>(out + k) = x;
    }
  }
  if (arguments.is_staged) row = staged;

  Moments moments;
  if (input.norm_scale != nullptr) {
    moments = moments_of_row(input, row, squares, summary);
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
    allow_shared_bytes(kernel, queue.shared_bytes);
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
  const dim3 grid(parts(tiles.count * kTilePairs / 4, kFinishingWarps * kLanes),
                  parts(product.row_count, block_rows));
  const bool in_quads = std::all_of(product.finishes, product.finishes + product.segment_count, is_in_quads);
  launch(queue, in_quads ? finish_sums_kernel<true> : finish_sums_kernel<false>, grid, kFinishingWarps, 0,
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
