// Rounds the rows of an input to f16, once for all the blocks of a product.
#include "plugins/backends/cuda/kernels/products/tiles.hpp"
#include "plugins/backends/cuda/kernels/values.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kMostRoundingWarps = 16;

struct RoundingArguments {
  Input input;
  HalfRows out;
};

// The quads that a thread holds of one part of a row, after the norm. A usual row has only one part. The gain
// of an RMS norm is left to the sums, so that one round finds it and the peak.
template <bool kNormed>
struct HeldQuads {
  static constexpr uint32_t kCount = kNormed ? 4 : 8;

  static __device__ __forceinline__ uint32_t column(uint32_t part, uint32_t i) {
    return 4 * ((part * kCount + i) * blockDim.x + threadIdx.x);
  }

  // Returns the sum of their squares before the norm.
  __device__ __forceinline__ float read(const Input& input, const float* row, Moments moments,
                                        uint32_t part) {
    const uint32_t end = stride_of(input.width);
    float4 scales[kCount];
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i) {
      const uint32_t k = column(part, i);
      quads[i] = k < end ? load<float4>(row + k) : float4{};
      scales[i] = kNormed && k < end ? load<float4>(input.norm_scale + k) : float4{};
    }
    float squares = 0;
    if (kNormed && input.norm_bias != nullptr) {
#pragma unroll
      for (uint32_t i = 0; i < kCount; ++i) {
        if (column(part, i) < end) quads[i] = normed_quad(input, quads[i], moments, column(part, i));
      }
    } else if (kNormed) {
#pragma unroll
      for (uint32_t i = 0; i < kCount; ++i) {
        const float4 x = quads[i];
        squares += sum_of_squares(x);
        quads[i] = {x.x * scales[i].x, x.y * scales[i].y, x.z * scales[i].z, x.w * scales[i].w};
      }
    }
    return squares;
  }

  // A NaN does not count. It stays one when it is rounded.
  __device__ __forceinline__ float peak() const {
    float most = 0;
#pragma unroll
    for (const float4 x : quads)
      most = fmaxf(most, fmaxf(fmaxf(fabsf(x.x), fabsf(x.y)), fmaxf(fabsf(x.z), fabsf(x.w))));
    return most;
  }

  template <class Function>
  __device__ __forceinline__ void apply(Function f) {
#pragma unroll
    for (float4& x : quads) x = {f(x.x), f(x.y), f(x.z), f(x.w)};
  }

  // For a whole warp. Neighbours trade, so that one stores four even columns and the other four odd ones.
  __device__ __forceinline__ void write(uint16_t* row, uint32_t end, uint32_t part) const {
    const bool is_second = threadIdx.x % 2 != 0;
    row += threadIdx.x % 2 * 8 + threadIdx.x / 2 % 2 * 4;
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i) {
      const uint32_t even = ptx::round_to_halves(quads[i].x, quads[i].z);
      const uint32_t odd = ptx::round_to_halves(quads[i].y, quads[i].w);
      const uint32_t traded = __shfl_xor_sync(kAllLanes, is_second ? even : odd, 1);
      if (column(part, i) < end)
        *reinterpret_cast<uint2*>(row + column(part, i) / 16 * 16) = {is_second ? traded : even,
                                                                      is_second ? odd : traded};
    }
  }

  float4 quads[kCount];
};

struct RowSize {
  float squares;
  float peak;
};

// For a whole block.
__device__ __forceinline__ RowSize size_of_row(RowSize own) {
  const auto of_lanes = [](RowSize size) -> RowSize {
    return {sum_of_lanes<kLanes>(size.squares), largest_of_lanes<kLanes>(size.peak)};
  };
  auto* of_warps = reinterpret_cast<RowSize*>(ptx::shared_memory());
  own = of_lanes(own);
  if (lane_index() == 0) of_warps[threadIdx.x / kLanes] = own;
  __syncthreads();
  return of_lanes(lane_index() < blockDim.x / kLanes ? of_warps[lane_index()] : RowSize{});
}

// One block for each row.
template <bool kNormed>
__global__ void __launch_bounds__(kMostRoundingWarps* kLanes, kNormed ? 1 : 2)
    round_rows_kernel(const __grid_constant__ RoundingArguments arguments) {
  const Input& input = arguments.input;
  const HalfRows& out = arguments.out;
  const uint32_t end = stride_of(input.width);
  const uint32_t part_count = parts(end, 4 * HeldQuads<kNormed>::kCount * blockDim.x);
  // The product can fetch its weights as soon as the one before leaves room.
  ptx::admit_next_kernel();
  if (kNormed && blockIdx.x == 0 && threadIdx.x < kLanes)
    ptx::prefetch_to_l2(input.norm_scale, end * sizeof(float));
  ptx::await_earlier_kernels();
  const float* values = row_of(input, blockIdx.x);
  const bool is_centred = kNormed && input.norm_bias != nullptr;
  const Moments moments = is_centred ? measure(input, values) : Moments();
  HeldQuads<kNormed> held = {};
  RowSize size = {};
#pragma unroll 1
  for (uint32_t part = part_count; part-- != 0;) {
    size.squares += held.read(input, values, moments, part);
    size.peak = fmaxf(size.peak, held.peak());
  }
  size = size_of_row(size);
  const float gain = __uint_as_float(gain_bits(__float_as_uint(size.peak)));
  uint16_t* row = out.halves + size_t{blockIdx.x} * out.term_count * end;
#pragma unroll 1
  for (uint32_t part = 0; part < part_count; ++part) {
    if (part != 0) held.read(input, values, moments, part);
    held.apply([&](float x) { return x * gain; });
#pragma unroll 1
    for (uint32_t term = 0; term < out.term_count; ++term) {
      if (term != 0) held.apply([](float x) { return x - ptx::widen_half(ptx::round_to_halves(x, 0)); });
      held.write(row + term * end, end, part);
    }
  }
  if (threadIdx.x >= kLanes) return;
  const float factor = kNormed && !is_centred ? rms_moments(input, values, size.squares).gain : 1;
  if (threadIdx.x == 0) out.factors[blockIdx.x] = factor * inverse_of_gain(gain);
}

template <bool kNormed>
void launch_rounding(Queue& queue, const Input& input, uint32_t row_count, const HalfRows& out) {
  const uint32_t warps =
      at_most(parts(input.width, HeldQuads<kNormed>::kCount * kChunkValues), kMostRoundingWarps);
  launch(queue, round_rows_kernel<kNormed>, row_count, warps, warps * sizeof(RowSize), {input, out});
}

}  // namespace

void load_rounding_kernels() {
  prefer_shared_memory(round_rows_kernel<false>);
  prefer_shared_memory(round_rows_kernel<true>);
}

void round_rows(Queue& queue, const Input& input, uint32_t row_count, const HalfRows& out) {
  if (input.norm_scale != nullptr) return launch_rounding<true>(queue, input, row_count, out);
  launch_rounding<false>(queue, input, row_count, out);
}

}  // namespace aprhost::cuda
