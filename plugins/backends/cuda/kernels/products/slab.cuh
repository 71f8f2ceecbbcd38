// The rows of a generation product in shared memory: floats for float weights, and bytes with a scale per
// step for quantized ones.
#pragma once

#include <type_traits>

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

// The gain of an RMS norm is the same for a whole row, so it can be applied to the sums, and staging need not
// wait for it.
constexpr bool can_defer_gain(const Input& input) {
  return input.norm_scale != nullptr && input.norm_bias == nullptr;
}

struct RoundedStep {
  uint2 codes;
  Terms terms;
};

// Lane t of four neighbours rounds quad t of both halves of a step.
__device__ __forceinline__ RoundedStep round_step(const float4 (&halves)[2]) {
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
  const float scale = peak * (1.0F / 127);
  return {{codes[0], codes[1]}, {scale, scale * (sums[0] + sums[1]), {scale * sums[0], scale * sums[1]}}};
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
};

// The first of the rounds has the thread's `chunk`.
template <uint32_t kRounds>
__device__ __forceinline__ void store_rounds(const Quads (&quads)[kRounds], const Slab& slab, uint32_t row,
                                             uint32_t chunk, bool as_floats) {
  const auto item = [&](uint32_t round) { return (chunk + round * round_chunks()) * slab.row_count + row; };
  const auto exists = [&](uint32_t round) {
    return round + 1 < kRounds || chunk + round * round_chunks() < slab.chunk_count;
  };
  if (as_floats) {
#pragma unroll
    for (uint32_t i = 0; i < 2 * kRounds; ++i) {
      float* out =
          slab.floats() + item(i / 2) * kChunkValues + Quads::column(slab, chunk) % kChunkValues + i % 2 * 16;
      if (exists(i / 2)) *reinterpret_cast<float4*>(out) = quads[i / 2].halves[i % 2];
    }
    return;
  }
  RoundedStep steps[kRounds];
#pragma unroll
  for (uint32_t i = 0; i < kRounds; ++i) steps[i] = round_step(quads[i].halves);
#pragma unroll
  for (uint32_t i = 0; i < kRounds; ++i) {
    Rounded& out = slab.rounded()[exists(i) ? item(i) : 0];
    if (exists(i)) out.codes[threadIdx.x / 4 % kChunkSteps][threadIdx.x % 4] = steps[i].codes;
    if (exists(i) && threadIdx.x % 4 == 0) out.terms[threadIdx.x / 4 % kChunkSteps] = steps[i].terms;
  }
}

// Calls `body` with a std::integral_constant of the rounds that the warp has left from its chunk `first` on,
// but at most kMost. With no branch between them, the rounds overlap.
template <uint32_t kMost, class Body>
__device__ __forceinline__ void with_rounds(const Slab& slab, uint32_t first, Body body) {
  if constexpr (kMost > 1) {
    if (first + (kMost - 1) * round_chunks() >= slab.chunk_count)
      return with_rounds<kMost - 1>(slab, first, body);
  }
  body(std::integral_constant<uint32_t, kMost>());
}

// A row without a norm. These are the wide ones, so several rounds are loaded at once.
template <uint32_t kInFlight>
__device__ __forceinline__ void stage_plain(const float* values, const Slab& slab, uint32_t row,
                                            uint32_t warp, bool as_floats) {
#pragma unroll 1
  for (uint32_t first = 2 * warp; first < slab.chunk_count; first += kInFlight * round_chunks()) {
    with_rounds<kInFlight>(slab, first, [&](auto rounds) {
      const uint32_t chunk = first + lane_index() / 16;
      Quads quads[rounds];
#pragma unroll
      for (uint32_t i = 0; i < rounds; ++i) quads[i] = Quads(values, slab, chunk + i * round_chunks());
      store_rounds(quads, slab, row, chunk, as_floats);
    });
  }
}

// A norm's scales for two rounds.
struct Scales {
  static constexpr uint32_t kRounds = 2;
  Quads rounds[kRounds];

  Scales() = default;
  __device__ __forceinline__ Scales(const float* norm_scale, const Slab& slab, uint32_t chunk) {
#pragma unroll
    for (uint32_t i = 0; i < kRounds; ++i) rounds[i] = Quads(norm_scale, slab, chunk + i * round_chunks());
  }
};

// A row whose gain is deferred. `scales` are those of the first rounds. Returns the sum of the thread's
// squares.
__device__ __forceinline__ float stage_scaled(const float* values, const float* norm_scale, Scales scales,
                                              const Slab& slab, uint32_t row, uint32_t warp, bool as_floats) {
  float squares = 0;
#pragma unroll 1
  for (uint32_t first = 2 * warp; first < slab.chunk_count; first += Scales::kRounds * round_chunks()) {
    const uint32_t chunk = first + lane_index() / 16;
    if (first >= round_chunks()) scales = Scales(norm_scale, slab, chunk);
    with_rounds<Scales::kRounds>(slab, first, [&](auto rounds) {
      Quads quads[rounds];
#pragma unroll
      for (uint32_t i = 0; i < rounds; ++i) quads[i] = Quads(values, slab, chunk + i * round_chunks());
#pragma unroll
      for (uint32_t i = 0; i < 2 * rounds; ++i) {
        float4& x = quads[i / 2].halves[i % 2];
        const float4 scale = scales.rounds[i / 2].halves[i % 2];
        squares += chunk + i / 2 * round_chunks() < slab.chunk_count ? sum_of_squares(x) : 0;
        x = {x.x * scale.x, x.y * scale.y, x.z * scale.z, x.w * scale.w};
      }
      store_rounds(quads, slab, row, chunk, as_floats);
    });
  }
  return squares;
}

// A row whose moments are known.
__device__ __forceinline__ void stage_normed(const Input& input, const float* values, Moments moments,
                                             const Slab& slab, uint32_t row, uint32_t warp, bool as_floats) {
#pragma unroll 1
  for (uint32_t first = 2 * warp; first < slab.chunk_count; first += round_chunks()) {
    const uint32_t chunk = first + lane_index() / 16;
    Quads quads[] = {Quads(values, slab, chunk)};
#pragma unroll
    for (uint32_t half = 0; half < 2; ++half)
      quads[0].halves[half] =
          normed_quad(input, quads[0].halves[half], moments, Quads::column(slab, chunk) + 16 * half);
    store_rounds(quads, slab, row, chunk, as_floats);
  }
}

}  // namespace aprhost::cuda
