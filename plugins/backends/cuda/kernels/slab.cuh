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

// [chunk][row], each a Rounded or the chunk's floats.
struct Slab {
  std::byte* bytes;
  uint32_t row_count;
  uint32_t first_chunk;
  uint32_t chunk_count;

  __device__ __forceinline__ float* floats() const { return reinterpret_cast<float*>(bytes); }
  __device__ __forceinline__ Rounded* rounded() const { return reinterpret_cast<Rounded*>(bytes); }
};

template <class Item>
__device__ __forceinline__ Item* shared_at(uint32_t offset) {
  return reinterpret_cast<Item*>(ptx::shared_memory() + offset);
}

constexpr uint32_t kMostDeferredChunks = 128;

// The gain of an RMS norm is the same for a whole row, so it is applied to the sums, and staging need not
// wait for it. Staging notes the sum of each chunk's squares.
constexpr bool defers_gain(const Input& input) {
  return input.norm_scale != nullptr && input.norm_bias == nullptr &&
         input.width <= kMostDeferredChunks * kChunkValues;
}

// For a whole warp.
__device__ __forceinline__ float deferred_gain(const Input& input, uint32_t row, const float* squares) {
  float sum = 0;
#pragma unroll 1
  for (uint32_t chunk = lane_index(); chunk * kChunkValues < input.width; chunk += kLanes)
    sum += squares[chunk];
  return rms_moments(input, row_of(input, row), sum_of_lanes<kLanes>(sum)).gain;
}

// Lane t of four neighbours rounds quad t of both halves of a step.
__device__ __forceinline__ void round_step(const float4 (&halves)[2], uint32_t lane, bool exists,
                                           Rounded* out) {
  const uint32_t step = lane / 4 % kChunkSteps;
  const float peak =
      __uint_as_float(largest_of_lanes<4>(larger(magnitude_bits(halves[0]), magnitude_bits(halves[1]))));
  const float gain = peak > 0x1p-120F ? __fdividef(127, peak) : 0;
  uint32_t codes[2];
#pragma unroll
  for (uint32_t half = 0; half < 2; ++half) {
    // Floats from 2^23 on are whole, so the addition rounds, and the lowest byte is the code.
    const auto code = [&](float value) { return __float_as_uint(fmaf(value, gain, 0x1.8p23F)); };
    const float4 x = halves[half];
    codes[half] =
        __byte_perm(__byte_perm(code(x.x), code(x.y), 0x40), __byte_perm(code(x.z), code(x.w), 0x40), 0x5410);
  }
  // Both sums cross the lanes in one word.
  const auto sum_of_quad = [](uint32_t quad) {
    return static_cast<uint32_t>(__dp4a(static_cast<int32_t>(quad), 0x01010101, 512));
  };
  uint32_t both = sum_of_quad(codes[0]) | sum_of_quad(codes[1]) << 16;
  both += __shfl_xor_sync(kAllLanes, both, 1);
  both += __shfl_xor_sync(kAllLanes, both, 2);
  const auto unbiased = [](uint32_t sum) { return __uint_as_float(0x4B000000 | sum) - (0x1p23F + 4 * 512); };
  const float sums[2] = {unbiased(both & 0xFFFF), unbiased(both >> 16)};
  if (!exists) return;
  out->codes[step][lane % 4] = {codes[0], codes[1]};
  const float scale = peak * (1.0F / 127);
  if (lane % 4 == 0)
    out->terms[step] = {scale, scale * (sums[0] + sums[1]), {scale * sums[0], scale * sums[1]}};
}

// A block stages a row in rounds. Half a warp takes a chunk, and a lane quad t of both
// halves of a step.
__device__ __forceinline__ uint32_t round_chunks() { return blockDim.x / 16; }

struct Quads {
  float4 halves[2] = {};

  Quads() = default;
  // Those of this thread in a chunk of a row. Lanes past the slab repeat its last, since they still shuffle.
  __device__ __forceinline__ Quads(const float* row, const Slab& slab, uint32_t chunk) {
    row += column(slab, chunk);
    halves[0] = load<float4>(row);
    halves[1] = load<float4>(row + 16);
  }

  static __device__ __forceinline__ uint32_t column(const Slab& slab, uint32_t chunk) {
    return (slab.first_chunk + at_most(chunk, slab.chunk_count - 1)) * kChunkValues +
           threadIdx.x / 4 % kChunkSteps * kStepValues + threadIdx.x % 4 * 4;
  }

  __device__ __forceinline__ void store(const Slab& slab, uint32_t row, uint32_t chunk,
                                        bool as_floats) const {
    const uint32_t item = chunk * slab.row_count + row;
    if (!as_floats) return round_step(halves, lane_index(), chunk < slab.chunk_count, slab.rounded() + item);
    if (chunk >= slab.chunk_count) return;
    auto* out =
        reinterpret_cast<float4*>(slab.floats() + item * kChunkValues + column(slab, chunk) % kChunkValues);
    out[0] = halves[0];
    out[4] = halves[1];
  }
};

// A row without a norm. These are the wide ones, so several rounds are loaded at once.
__device__ __forceinline__ void stage_plain(const float* values, const Slab& slab, uint32_t row,
                                            bool as_floats) {
  constexpr uint32_t kInFlight = 4;
  const uint32_t half_warp = lane_index() / 16;
#pragma unroll 1
  for (uint32_t first = 2 * ptx::warp_index(); first < slab.chunk_count;
       first += kInFlight * round_chunks()) {
    Quads quads[kInFlight];
#pragma unroll
    for (uint32_t i = 0; i < kInFlight; ++i) {
      if (first + i * round_chunks() < slab.chunk_count)
        quads[i] = Quads(values, slab, first + i * round_chunks() + half_warp);
    }
#pragma unroll
    for (uint32_t i = 0; i < kInFlight; ++i) {
      if (first + i * round_chunks() < slab.chunk_count)
        quads[i].store(slab, row, first + i * round_chunks() + half_warp, as_floats);
    }
  }
}

// A norm's scales for two rounds.
struct Scales {
  static constexpr uint32_t kRounds = 2;
  Quads rounds[kRounds];

  __device__ __forceinline__ Scales(const float* norm_scale, const Slab& slab, uint32_t chunk) {
#pragma unroll
    for (uint32_t i = 0; i < kRounds; ++i) rounds[i] = Quads(norm_scale, slab, chunk + i * round_chunks());
  }
};

// A row whose gain is deferred. `scales` are those of the first rounds.
__device__ __forceinline__ void stage_scaled(const float* values, const float* norm_scale, Scales scales,
                                             const Slab& slab, uint32_t row, bool as_floats, float* squares) {
  const uint32_t half_warp = lane_index() / 16;
#pragma unroll 1
  for (uint32_t first = 2 * ptx::warp_index(); first < slab.chunk_count;
       first += Scales::kRounds * round_chunks()) {
    Quads quads[Scales::kRounds];
#pragma unroll
    for (uint32_t i = 0; i < Scales::kRounds; ++i) {
      if (first + i * round_chunks() < slab.chunk_count)
        quads[i] = Quads(values, slab, first + i * round_chunks() + half_warp);
    }
    if (first >= round_chunks()) scales = Scales(norm_scale, slab, first + half_warp);
#pragma unroll
    for (uint32_t i = 0; i < Scales::kRounds; ++i) {
      if (first + i * round_chunks() >= slab.chunk_count) break;
      const uint32_t chunk = first + i * round_chunks() + half_warp;
      const float sum =
          sum_of_lanes<16>(sum_of_squares(quads[i].halves[0]) + sum_of_squares(quads[i].halves[1]));
#pragma unroll
      for (uint32_t half = 0; half < 2; ++half) {
        const float4 x = quads[i].halves[half];
        const float4 scale = scales.rounds[i].halves[half];
        quads[i].halves[half] = {x.x * scale.x, x.y * scale.y, x.z * scale.z, x.w * scale.w};
      }
      quads[i].store(slab, row, chunk, as_floats);
      if (lane_index() % 16 == 0 && chunk < slab.chunk_count) squares[slab.first_chunk + chunk] = sum;
    }
  }
}

// A row with any other norm.
__device__ __forceinline__ void stage_normed(const Input& input, const float* values, Moments moments,
                                             const Slab& slab, uint32_t row, bool as_floats) {
#pragma unroll 1
  for (uint32_t first = 2 * ptx::warp_index(); first < slab.chunk_count; first += round_chunks()) {
    const uint32_t chunk = first + lane_index() / 16;
    Quads quads(values, slab, chunk);
#pragma unroll
    for (uint32_t half = 0; half < 2; ++half)
      quads.halves[half] =
          normed_quad(input, quads.halves[half], moments, Quads::column(slab, chunk) + 16 * half);
    quads.store(slab, row, chunk, as_floats);
  }
}

}  // namespace aprhost::cuda
