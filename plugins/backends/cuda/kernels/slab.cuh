// The rows of a generation product in shared memory: floats for float weights, and bytes with a scale per
// step for quantized ones.
#pragma once

#include "plugins/backends/cuda/kernels/values.cuh"

namespace aprhost::cuda {

// One step of one row: the worth of a code, and the sums of all its rounded values and of each half.
struct alignas(16) Terms {
  float scale;
  float sum;
  float half_sums[2];
};

// One chunk of one row. Its size spreads neighbouring rows over the banks.
struct Rounded {
  uint2 codes[kChunkSteps][4];  // [step][t]: the quads of both halves.
  Terms terms[kChunkSteps];
  uint32_t padding[8];
};

constexpr uint32_t slab_bytes_per_chunk(Form form) {
  return is_float(form) ? kChunkValues * sizeof(float) : sizeof(Rounded);
}

// For floats, [row][column]. Otherwise Rounded[chunk][row].
struct Slab {
  std::byte* bytes;
  uint32_t row_count;
  uint32_t first_chunk;
  uint32_t chunk_count;

  __device__ __forceinline__ float* floats() const { return reinterpret_cast<float*>(bytes); }
  __device__ __forceinline__ Rounded* rounded() const { return reinterpret_cast<Rounded*>(bytes); }
};

// The gain of an RMS norm is the same for a whole row, so it is applied to the sums, and staging need not
// wait for it.
__device__ __forceinline__ bool defers_gain(const Input& input) {
  return input.norm_scale != nullptr && input.norm_bias == nullptr;
}

__device__ __forceinline__ Moments staged_moments(const Input& input, const Moments* moments, uint32_t row) {
  return input.norm_bias != nullptr ? moments[row] : Moments();
}

__device__ __forceinline__ void stage_floats(const Input& input, uint32_t first_row, const Moments* moments,
                                             const Slab& slab) {
  const uint32_t columns = slab.chunk_count * kChunkValues;
#pragma unroll 1
  for (uint32_t row = 0; row < slab.row_count; ++row) {
    const float* values = row_of(input, first_row + row);
    const Moments own = staged_moments(input, moments, row);
#pragma unroll 1
    for (uint32_t first = 4 * ptx::pinned_thread_index(); first < columns; first += 16 * blockDim.x) {
      float4 quads[4] = {};
#pragma unroll
      for (uint32_t i = 0; i < 4; ++i) {
        const uint32_t k = first + 4 * i * blockDim.x;
        if (k < columns) quads[i] = load<float4>(values + slab.first_chunk * kChunkValues + k);
      }
#pragma unroll
      for (uint32_t i = 0; i < 4; ++i) {
        const uint32_t k = first + 4 * i * blockDim.x;
        if (k < columns)
          *reinterpret_cast<float4*>(slab.floats() + row * columns + k) =
              normed_quad(input, quads[i], own, slab.first_chunk * kChunkValues + k);
      }
    }
  }
}

// Lane t of four neighbours rounds quad t of both halves of a step.
__device__ __forceinline__ void round_step(const float4 (&halves)[2], uint32_t lane, Rounded* out) {
  const uint32_t step = lane / 4 % kChunkSteps;
  const float peak =
      __uint_as_float(largest_of_lanes<4>(larger(magnitude_bits(halves[0]), magnitude_bits(halves[1]))));
  const float gain = peak > 0x1p-120F ? 127 / peak : 0;
  uint32_t codes[2];
  float sums[2];
#pragma unroll
  for (uint32_t half = 0; half < 2; ++half) {
    // Floats from 2^23 on are whole, so the addition rounds, and the lowest byte is the code.
    const auto code = [&](float value) { return __float_as_uint(fmaf(value, gain, 0x1.8p23F)); };
    const float4 x = halves[half];
    codes[half] =
        __byte_perm(__byte_perm(code(x.x), code(x.y), 0x40), __byte_perm(code(x.z), code(x.w), 0x40), 0x5410);
    sums[half] = sum_of_lanes<4>(__dp4a(static_cast<int32_t>(codes[half]), 0x01010101, 0));
  }
  if (out == nullptr) return;
  out->codes[step][lane % 4] = {codes[0], codes[1]};
  const float scale = peak * (1.0F / 127);
  if (lane % 4 == 0)
    out->terms[step] = {scale, scale * (sums[0] + sums[1]), {scale * sums[0], scale * sums[1]}};
}

// Half a warp takes a chunk of a row.
__device__ __forceinline__ void stage_codes(const Input& input, uint32_t first_row, const Moments* moments,
                                            const Slab& slab) {
  constexpr uint32_t kInFlight = 3;
  const uint32_t thread = ptx::pinned_thread_index();
  const uint32_t lane = thread % kLanes;
  const uint32_t stride = blockDim.x / 16;
  const uint32_t count = slab.chunk_count * slab.row_count;
  const uint32_t start =
      slab.first_chunk * kChunkValues + lane / 4 % kChunkSteps * kStepValues + lane % 4 * 4;
  // The row and the first column. Spare lanes still shuffle.
  const auto place_of = [&](uint32_t first) -> uint2 {
    const uint32_t item = at_most(first + lane / 16, count - 1);
    const uint32_t chunk = slab.row_count == 1 ? item : item / slab.row_count;
    return {item - chunk * slab.row_count, start + chunk * kChunkValues};
  };
#pragma unroll 1
  for (uint32_t first = thread / kLanes * 2; first < count; first += kInFlight * stride) {
    float4 quads[kInFlight][2] = {};
#pragma unroll
    for (uint32_t i = 0; i < kInFlight; ++i) {
      if (first + i * stride >= count) break;
      const uint2 place = place_of(first + i * stride);
      const float* values = row_of(input, first_row + place.x) + place.y;
      quads[i][0] = load<float4>(values);
      quads[i][1] = load<float4>(values + 16);
    }
#pragma unroll
    for (uint32_t i = 0; i < kInFlight; ++i) {
      if (first + i * stride >= count) break;
      if (input.norm_scale != nullptr) {
        const uint2 place = place_of(first + i * stride);
        const Moments own = staged_moments(input, moments, place.x);
        quads[i][0] = normed_quad(input, quads[i][0], own, place.y);
        quads[i][1] = normed_quad(input, quads[i][1], own, place.y + 16);
      }
      const uint32_t item = first + i * stride + lane / 16;
      round_step(quads[i], lane, item < count ? slab.rounded() + item : nullptr);
    }
  }
}

}  // namespace aprhost::cuda
