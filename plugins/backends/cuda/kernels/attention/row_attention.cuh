// A warp's running softmax for up to 8 queries of a row, over strips of keys and values in shared memory.
#pragma once

#include "plugins/backends/cuda/kernels/attention/attention.cuh"

namespace aprhost::cuda {

constexpr uint32_t kRowQueries = 8;

// Pieces lie as in the cache: [slot / 8][column / 8][slot % 8].
template <uint32_t kSize>
struct Strip {
  static constexpr uint32_t kOctets = kSize == 64 ? 4 : 2;
  static constexpr uint32_t kSlots = 8 * kOctets;

  uint4 keys[kOctets * kSize];
  uint4 values[kOctets * kSize];
};

// Lane 4g + t has the peak of query g and a part of its total.
template <uint32_t kSize>
class RowSums {
 public:
  static constexpr uint32_t kOctets = Strip<kSize>::kOctets;
  static constexpr uint32_t kChunks = parts(kSize, kChunkValues);

  // The piece that a lane names of each 32 columns of the queries, which lie like the keys of 8 slots. Those
  // that do not exist repeat the last.
  __device__ __forceinline__ static uint32_t query_piece(uint32_t query_count) {
    return lane_index() / 16 * 8 + lane_index() / 8 % 2 * 16 + at_most(lane_index() % 8, query_count - 1);
  }

  // The queries are the first operand, so the shares come out as a second. Its upper half has 16 of their
  // columns, and its lower half the next 16.
  __device__ __forceinline__ void score(const uint4* queries, const uint4* keys) {
    float uppers[kOctets][4] = {};
    float lowers[kOctets][4] = {};
#pragma unroll
    for (uint32_t i = 0; i < kSize; i += kLanes) {
      const uint4 a = ptx::load_matrices(queries + i);
#pragma unroll
      for (uint32_t n = 0; n < kOctets; ++n) {
        const uint4 b = ptx::load_matrices(keys + n * kSize + i + lane_index());
        ptx::mma_halves(uppers[n], a, {b.x, b.y});
        ptx::mma_halves(lowers[n], a, {b.z, b.w});
      }
    }
#pragma unroll
    for (uint32_t i = 0; i < 2 * kOctets; ++i) scores_[i] = uppers[i / 2][i % 2] + lowers[i / 2][2 + i % 2];
  }

  // Adds the values of the strip that was just scored, which starts at `start`.
  __device__ __forceinline__ void mix(float scale, float cap, uint32_t start, Range seen, bool is_first,
                                      const uint4* values) {
#pragma unroll
    for (float& score : scores_) score *= scale;
    if (cap != 0) {
#pragma unroll
      for (float& score : scores_) score = cap * tanhf(__fdividef(score, cap));
    }
    float peak = peak_;
    const uint32_t index = start + lane_index() % 4 * 2 - seen.first;  // Those of earlier positions wrap.
#pragma unroll
    for (uint32_t i = 0; i < 2 * kOctets; ++i) {
      if (index + i / 2 * 8 + i % 2 >= seen.end - seen.first) scores_[i] = -INFINITY;
      peak = fmaxf(peak, scores_[i]);
    }
    peak = largest_of_lanes<4>(peak);
    if (!is_first) shrink(share_of(peak_, peak));
    peak_ = peak;
#pragma unroll
    for (float& score : scores_) {
      score = share_of(score, peak);
      total_ += score;
    }
#pragma unroll
    for (uint32_t octet = 0; octet < kOctets; octet += 2) {
      const uint2 shares = {ptx::round_to_halves(scores_[2 * octet], scores_[2 * octet + 1]),
                            ptx::round_to_halves(scores_[2 * octet + 2], scores_[2 * octet + 3])};
      const uint4* rows = values + (octet + lane_index() / 16) * kSize + lane_index() % 16;
#pragma unroll
      for (uint32_t n = 0; n < kSize / 16; ++n)
        ptx::mma_halves(mixes_[n], ptx::load_transposed_matrices(rows + 16 * n), shares);
    }
  }

  // As Partial[kRowQueries][kChunks].
  __device__ __forceinline__ void store(Partial* partials) const {
    const float total = sum_of_lanes<4>(total_);
    Partial* own = partials + lane_index() % 4 * 2 * kChunks;
#pragma unroll
    for (uint32_t i = 0; i < kSize / 4; ++i) {
      const uint32_t column = i / 2 * 8;
      own[i % 2 * kChunks + column / kChunkValues].mixes[column % kChunkValues + lane_index() / 4] =
          mixes_[i / 4][i % 4];
    }
    if (lane_index() % 4 < kChunks)
      partials[lane_index() / 4 * kChunks + lane_index() % 4].weight = {peak_, total};
  }

 private:
  __device__ __forceinline__ void shrink(float factor) {
    total_ *= factor;
    const float factors[2] = {__shfl_sync(kAllLanes, factor, lane_index() % 4 * 8),
                              __shfl_sync(kAllLanes, factor, lane_index() % 4 * 8 + 4)};
#pragma unroll
    for (uint32_t i = 0; i < kSize / 4; ++i) mixes_[i / 4][i % 4] *= factors[i % 2];
  }

  float scores_[2 * kOctets];        // [i] is of query g and slot 8 (i / 2) + 2t + i % 2.
  float mixes_[kSize / 16][4] = {};  // [n][i] is of query 2t + i % 2 and column 16n + 8 (i / 2) + g.
  float peak_ = kNoPeak;
  float total_ = 0;
};

}  // namespace aprhost::cuda
