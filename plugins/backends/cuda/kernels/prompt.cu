// Matrices times many rows, on f16 tensor cores with float32 sums.
//
// Each row of the input and of the weights is multiplied by a power of two before it is rounded, so nothing
// overflows. A block takes 64 rows through shared memory. Each of its warps decodes one tile into registers
// and uses it for all of them. With kTerms = 2 those are 32 rows of the input, and then what rounding took
// from each.
#include "plugins/backends/cuda/kernels/values.cuh"
#include "plugins/backends/cuda/kernels/weights.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kWarps = 8;
constexpr uint32_t kThreads = kWarps * kLanes;
constexpr uint32_t kRows = kPromptPassRows;
constexpr uint32_t kPairs = kWarps * kTilePairs;
constexpr uint32_t kRoundingWarps = 2;
constexpr uint32_t kEndings = 4;  // That a thread has in flight.

// One chunk of a block's rows, as [step][row][t]: the quads of both halves.
constexpr uint32_t kPanelVectors = kChunkSteps * kRows * 4;

union Shared {
  uint4 panels[2][kPanelVectors];
  float2 sums[kRows][kPairs + 2];  // Padded against bank conflicts.
};

struct Arguments {
  Product product;
  float* inverse_gains;  // [pass][row]
  uint4* panels;         // [pass][chunk]
};

// The first 11 bits, which an f16 holds.
__device__ __forceinline__ float high_part(float value) {
  return __uint_as_float(__float_as_uint(value) & 0xFFFFE000);
}

// One warp for each row of each pass.
template <uint32_t kTerms>
__global__ void __launch_bounds__(kRoundingWarps* kLanes)
    round_rows_kernel(const __grid_constant__ Arguments arguments) {
  constexpr uint32_t kPassRows = kRows / kTerms;
  ptx::await_inputs();
  const Input& input = arguments.product.input;
  const uint32_t row = blockIdx.x * kRoundingWarps + ptx::warp_index();
  const Pass pass = pass_of(arguments.product, row / kRows, kPassRows);
  if (row % kPassRows >= pass.row_count) return;
  const float* values = row_of(input, pass.first_row + row % kPassRows);
  const Moments moments = input.norm_scale != nullptr ? measure(input, values) : Moments();
  const uint32_t chunks = parts(input.width, kChunkValues);
  const uint32_t lane = lane_index();
  uint32_t peak_bits = 0;
#pragma unroll 4
  for (uint32_t chunk = 0; chunk < chunks; ++chunk) {
    peak_bits =
        larger(peak_bits, magnitude_bits(read_quad(input, values, moments, chunk * kChunkValues + 4 * lane)));
  }
  const float gain = __uint_as_float(gain_bits(largest_of_lanes<kLanes>(peak_bits)));
  if (lane == 0) arguments.inverse_gains[row] = 1 / gain;
  const auto term = [&](float value) {
    value *= gain;
    if (kTerms == 1) return value;
    return row % kRows < kPassRows ? high_part(value) : value - high_part(value);
  };
  uint4* panel = arguments.panels + size_t{row / kRows} * chunks * kPanelVectors;
  for (uint32_t chunk = 0; chunk < chunks; ++chunk, panel += kPanelVectors) {
    const float4 x = read_quad(input, values, moments, chunk * kChunkValues + 4 * lane);
    reinterpret_cast<uint2*>(panel + (lane / 8 * kRows + row % kRows) * 4 + lane % 4)[lane / 4 % 2] = {
        ptx::round_to_halves(term(x.x), term(x.y)), ptx::round_to_halves(term(x.z), term(x.w))};
  }
}

// Four signed bytes times a scale plus a minimum, which fill both halves of their words.
__device__ __forceinline__ uint2 codes_to_halves(uint32_t codes, uint32_t scale, uint32_t minimum) {
  constexpr uint32_t kOnes = 0x3C003C00;
  constexpr uint32_t kMinus1152 = 0xE480E480;
  // A byte under 0x64 is the f16 of 1024 plus that byte.
  const auto two = [&](uint32_t selector) {
    const uint32_t whole =
        ptx::fma_halves(__byte_perm(codes ^ 0x80808080, 0x64, selector), kOnes, kMinus1152);
    return ptx::fma_halves(whole, scale, minimum);
  };
  return {two(0x4140), two(0x4342)};
}

// A chunk as the first operands of its eight half steps. The tensor core takes the columns of a half step in
// another order than they have, the same one for weights and rows.
template <Form kForm>
__device__ __forceinline__ void decode(const std::byte* chunk, float2 gains,
                                       uint4 (&operands)[2 * kChunkSteps]) {
  if constexpr (kForm == Form::kF16) {
#pragma unroll
    for (uint32_t i = 0; i < 2 * kChunkSteps; ++i) {
      const auto words = load<uint4>(chunk + word_offset(16, lane_index(), 4 * i));
      operands[i] = {words.x, words.z, words.y, words.w};
    }
  } else if constexpr (is_float(kForm)) {
#pragma unroll
    for (uint32_t i = 0; i < 2 * kChunkSteps; ++i) {
      float4 w[2];
      load_floats<kForm>(chunk, lane_index(), i, w);
      operands[i] = {ptx::round_to_halves(w[0].x * gains.x, w[0].y * gains.x),
                     ptx::round_to_halves(w[1].x * gains.y, w[1].y * gains.y),
                     ptx::round_to_halves(w[0].z * gains.x, w[0].w * gains.x),
                     ptx::round_to_halves(w[1].z * gains.y, w[1].w * gains.y)};
    }
  } else {
    constexpr float kUnit = layout_of(kForm).unit();
    const QuantizedChunk<kForm> weights(chunk, lane_index());
#pragma unroll
    for (uint32_t i = 0; i < 2 * kChunkSteps; ++i) {
      uint2 sides[2];
#pragma unroll
      for (uint32_t side = 0; side < 2; ++side) {
        const Factors factors = weights.factors(i / 2, i % 2, side);
        const float gain = side == 0 ? gains.x : gains.y;
        const float scale = factors.scale * (kUnit * gain);
        const float minimum = layout_of(kForm).has_minimum ? factors.minimum * gain : 0;
        sides[side] = codes_to_halves(weights.codes(i / 2, i % 2, side), ptx::round_to_halves(scale, scale),
                                      ptx::round_to_halves(minimum, minimum));
      }
      operands[i] = {sides[0].x, sides[1].x, sides[0].y, sides[1].y};
    }
  }
}

__device__ __forceinline__ void multiply(const uint4 (&operands)[2 * kChunkSteps], const uint4* panel,
                                         float (&sums)[kRows / 8][4]) {
#pragma unroll
  for (uint32_t step = 0; step < kChunkSteps; ++step) {
#pragma unroll
    for (uint32_t n = 0; n < kRows / 8; ++n) {
      const uint4 b = panel[step * kRows * 4 + n * kLanes + lane_index()];
      ptx::mma_halves(sums[n], operands[2 * step], {b.x, b.y});
      ptx::mma_halves(sums[n], operands[2 * step + 1], {b.z, b.w});
    }
  }
}

template <uint32_t kTerms>
__global__ void __launch_bounds__(kThreads, 2) prompt_kernel(const __grid_constant__ Arguments arguments) {
  constexpr uint32_t kPassRows = kRows / kTerms;
  constexpr uint32_t kCopies = kPanelVectors / kThreads;
  const Product& product = arguments.product;
  const uint32_t passes = pass_count(product, kPassRows);
  const uint32_t index = blockIdx.x % passes;
  const Pass early = pass_of(product, index, kPassRows);
  if (early.row_count == 0) return;
  const Share share = share_of(product, blockIdx.x / passes, kWarps);
  const Matrix& matrix = product.matrices[share.segment];
  const uint32_t wanted = share.first_tile + ptx::warp_index();
  const uint32_t tile = early.expert * matrix.tile_count + at_most(wanted, matrix.tile_count - 1);
  const bool has_tile = wanted < matrix.tile_count;
  const auto gains = load<float2>(matrix.gains + 2 * (tile * kTilePairs + lane_index() / 4));
  ptx::await_inputs();

  Shared& shared = *reinterpret_cast<Shared*>(ptx::shared_memory());
  const uint4* source = arguments.panels + size_t{index} * matrix.chunk_count * kPanelVectors + threadIdx.x;
#pragma unroll
  for (uint32_t i = 0; i < kCopies; ++i) shared.panels[0][i * kThreads + threadIdx.x] = source[i * kThreads];
  float sums[kRows / 8][4] = {};
#pragma unroll 1
  for (uint32_t chunk = 0; chunk < matrix.chunk_count; ++chunk) {
    uint4 operands[2 * kChunkSteps];
    if (chunk + 2 < matrix.chunk_count)
      ptx::prefetch_to_l2(chunk_of(matrix, tile, chunk + 2), matrix.chunk_bytes);
    with_form(matrix.form, [&](auto tag) {
      decode<decltype(tag)::kValue>(chunk_of(matrix, tile, chunk), gains, operands);
    });
    // After it this panel is complete, and nobody reads the other any more.
    __syncthreads();
    if (chunk + 1 < matrix.chunk_count) source += kPanelVectors;
    uint4 next[kCopies];
#pragma unroll
    for (uint32_t i = 0; i < kCopies; ++i) next[i] = source[i * kThreads];
    if (has_tile) multiply(operands, shared.panels[chunk % 2], sums);
#pragma unroll
    for (uint32_t i = 0; i < kCopies; ++i) shared.panels[1 - chunk % 2][i * kThreads + threadIdx.x] = next[i];
  }

  __syncthreads();
  if constexpr (kTerms == 2) {
#pragma unroll
    for (uint32_t i = 0; i < kPassRows / 2; ++i) sums[i / 4][i % 4] += sums[kPassRows / 8 + i / 4][i % 4];
  }
  const float2 inverse = {1 / gains.x, 1 / gains.y};
#pragma unroll
  for (uint32_t i = 0; i < kPassRows / 4; ++i) {
    shared.sums[i / 2 * 8 + lane_index() % 4 * 2 + i % 2][threadIdx.x / 4] = {
        sums[i / 2][i % 2] * inverse.x, sums[i / 2][2 + i % 2] * inverse.y};
  }
  __syncthreads();
  // Read again, since the loop has no registers to spare.
  const Pass pass = pass_of(product, index, kPassRows);
  const uint32_t pair = threadIdx.x % kPairs;
  const Finish& finish = product.finishes[share.segment];
  constexpr uint32_t kStride = kThreads / kPairs;
#pragma unroll 1
  for (uint32_t first = threadIdx.x / kPairs; first < pass.row_count; first += kEndings * kStride) {
    Ending endings[kEndings];
    float scales[kEndings];
#pragma unroll
    for (uint32_t i = 0; i < kEndings; ++i) {
      const uint32_t row = at_most(first + i * kStride, pass.row_count - 1);
      endings[i] = Ending(finish, product.rows, pass.first_row + row, share.first_tile * kTilePairs + pair);
      endings[i].read_inputs(finish);
      scales[i] = arguments.inverse_gains[index * kRows + row];
    }
#pragma unroll
    for (uint32_t i = 0; i < kEndings; ++i) {
      if (first + i * kStride >= pass.row_count) break;
      const float2 sum = shared.sums[first + i * kStride][pair];
      endings[i].store(finish, {sum.x * scales[i], sum.y * scales[i]});
    }
  }
}

size_t panel_bytes(uint32_t row_count, uint32_t width) {
  return size_t{parts(row_count, kRows)} * parts(width, kChunkValues) * kPanelVectors * sizeof(uint4);
}

// Spare rows of a pass hold whatever was there. Their sums stay apart and are dropped.
template <uint32_t kTerms>
void round_and_multiply(Queue& queue, const Product& product, std::byte* scratch) {
  const uint32_t passes = pass_count(product, kRows / kTerms);
  const uint32_t row_count = product.passes != nullptr || kTerms != 1 ? passes * kRows : product.row_count;
  const Arguments arguments = {
      product, reinterpret_cast<float*>(scratch + panel_bytes(row_count, product.input.width)),
      reinterpret_cast<uint4*>(scratch)};
  launch(queue, round_rows_kernel<kTerms>, parts(row_count, kRoundingWarps), kRoundingWarps, 0, arguments);
  launch(queue, prompt_kernel<kTerms>, block_count(product, kWarps) * passes, kWarps, sizeof(Shared),
         arguments);
}

}  // namespace

size_t prompt_scratch_bytes(uint32_t row_count, uint32_t width) {
  return panel_bytes(row_count, width) + row_count * sizeof(float);
}

void prompt_product(Queue& queue, const Product& product, std::byte* scratch) {
  round_and_multiply<1>(queue, product, scratch);
}

size_t precise_prompt_scratch_bytes(uint32_t row_count, uint32_t width) {
  return prompt_scratch_bytes(parts(row_count, kRows / 2) * kRows, width);
}

void precise_prompt_product(Queue& queue, const Product& product, std::byte* scratch) {
  round_and_multiply<2>(queue, product, scratch);
}

}  // namespace aprhost::cuda
