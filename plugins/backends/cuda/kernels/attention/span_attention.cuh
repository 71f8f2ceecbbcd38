// A warp's 16 queries of a prompt, and their running softmax over tiles of keys and values in shared memory.
// Lane 4g + t follows queries g and g + 8, its two sides. On Hopper four warps multiply together, and go on
// while they do.
#pragma once

#include "plugins/backends/cuda/kernels/attention/attention.cuh"
#ifdef __CUDACC__
#include "plugins/backends/cuda/kernels/warpgroup.cuh"
#endif

namespace aprhost::cuda {

constexpr uint32_t kWarpQueries = 16;

// Pieces lie as in the cache: [slot / 8][column / 8][slot % 8].
template <uint32_t kSize>
struct CacheTile {
  static constexpr uint32_t kOctets = kSize <= 128 ? 8 : 4;
  static constexpr uint32_t kSlots = 8 * kOctets;
  static constexpr uint32_t kPieces = kOctets * kSize;

  uint4 keys[kPieces];
  uint4 values[kPieces];
};

// Without warpgroups, the registers hold only half of the largest queries. These steps of 16 columns are at
// the start of shared memory instead, as uint4[step][thread] for a thread to each column.
constexpr uint32_t shared_query_steps(uint32_t size, bool has_warpgroups) {
  return size > 128 && !has_warpgroups ? size / 32 : 0;
}

// Scores are in powers of two here.
template <uint32_t kSize>
class SpanSums {
 public:
  using Tile = CacheTile<kSize>;

  // Rounds each side's query to f16, times the scale and its own power of two.
  __device__ __forceinline__ void stage(const Attention& attention, const float* const (&queries)[2]) {
    const uint32_t size = attention.keys.head_size;
    const uint32_t first = lane_index() % 4 * 2;
    float2 pairs[2][kSize / 8];
    if (size == kSize) {
#pragma unroll
      for (uint32_t i = 0; i < kSize / 4; ++i)
        pairs[i % 2][i / 2] = load<float2>(queries[i % 2] + first + i / 2 * 8);
    } else {
#pragma unroll
      for (uint32_t i = 0; i < kSize / 4; ++i) {
        const uint32_t k = first + i / 2 * 8;
        pairs[i % 2][i / 2] = {k < size ? queries[i % 2][k] : 0, k + 1 < size ? queries[i % 2][k + 1] : 0};
      }
    }
    // What is left of the scale is a power of two, so the difference of two scores is exact.
    const float scale = attention.scale * kLog2OfE;
    float gains[2];
#pragma unroll
    for (uint32_t side = 0; side < 2; ++side) {
      float peak = 0;
#pragma unroll
      for (float2& pair : pairs[side]) {
        pair = {pair.x * scale, pair.y * scale};
        peak = fmaxf(peak, fmaxf(fabsf(pair.x), fabsf(pair.y)));
      }
      gains[side] = __uint_as_float(gain_bits(magnitude_bits(largest_of_lanes<4>(peak))));
      scales_[side] = inverse_of_gain(gains[side]);
    }
    const auto two = [&](uint32_t side, uint32_t i) {
      return ptx::round_to_halves(pairs[side][i].x * gains[side], pairs[side][i].y * gains[side]);
    };
#pragma unroll
    for (uint32_t i = 0; i < kSize / 8; i += 2)
      queries_of(i / 2) = {two(0, i), two(1, i), two(0, i + 1), two(1, i + 1)};
  }

  __device__ __forceinline__ void start_scores(const Tile& tile) {
    if (ptx::has_warpgroups()) {
      const uint64_t keys = ptx::describe_matrices(tile.keys, 8 * sizeof(uint4), kSize * sizeof(uint4));
      ptx::begin_products();
      ptx::start_product<false, false>(scores_, queries_[0], keys);
#pragma unroll
      for (uint32_t step = 1; step < kSize / 16; ++step)
        ptx::start_product(scores_, queries_[step], keys + 16 * step);
      ptx::commit_products();
    } else {
#pragma unroll
      for (uint32_t i = 0; i < 4 * kOctets; ++i) scores_[i / 4][i % 4] = 0;
#pragma unroll
      for (uint32_t i = 0; i < kSize; i += kLanes) {
        const uint4 a[2] = {queries_of(i / 16), queries_of(i / 16 + 1)};
#pragma unroll
        for (uint32_t n = 0; n < kOctets; ++n) {
          const uint4 b = ptx::load_matrices(tile.keys + n * kSize + i + lane_index());
          ptx::mma_halves(scores_[n], a[0], {b.x, b.y});
          ptx::mma_halves(scores_[n], a[1], {b.z, b.w});
        }
      }
    }
  }

  // Adds the values of the tile that was last softened.
  __device__ __forceinline__ void start_mixes(const Tile& tile) {
    if (ptx::has_warpgroups()) {
      const uint64_t values = ptx::describe_matrices(tile.values, kSize * sizeof(uint4), 8 * sizeof(uint4));
      ptx::begin_products();
#pragma unroll
      for (uint32_t i = 0; i < kOctets / 2 * kChunks; ++i) {
        ptx::start_product<true>(mixes_[i % kChunks], shares_[i / kChunks],
                                 values + i / kChunks * 2 * kSize + i % kChunks * kChunkValues);
      }
      ptx::commit_products();
    } else {
#pragma unroll
      for (uint32_t pair = 0; pair < kOctets / 2; ++pair) {
        const uint4* rows = tile.values + (2 * pair + lane_index() / 8 % 2) * kSize + lane_index() / 16 * 8 +
                            lane_index() % 8;
#pragma unroll
        for (uint32_t n = 0; n < kSize / 8; n += 2) {
          // Otherwise the compiler loads further ahead than it has registers for.
          if (kSize > 128 && n % 8 == 0) __syncwarp();
          const uint4 b = ptx::load_transposed_matrices(rows + 8 * n);
          ptx::mma_halves(mixes_of(n), shares_[pair], {b.x, b.y});
          ptx::mma_halves(mixes_of(n + 1), shares_[pair], {b.z, b.w});
        }
      }
    }
  }

  __device__ __forceinline__ void await_scores() {
    if (ptx::has_warpgroups()) {
      ptx::await_products_but<0>();
#pragma unroll
      for (uint32_t i = 0; i < 4 * kOctets; ++i) ptx::pin(scores_[i / 4][i % 4]);
    }
  }

  __device__ __forceinline__ void await_mixes() {
    if (ptx::has_warpgroups()) {
      ptx::await_products_but<0>();
      pin_operands();
    }
  }

  // Turns the scores of the tile at `start` into shares. Only in a border may a query not see all slots.
  template <class PositionOfSide>
  __device__ __forceinline__ void soften(const Attention& attention, uint32_t start, bool is_border,
                                         PositionOfSide position_of) {
    float scales[2] = {scales_[0], scales_[1]};
    float shrinks[2];
    if (attention.cap != 0) {
      const float cap = attention.cap * kLog2OfE;
      const float inverse = __fdividef(1, cap);
#pragma unroll
      for (uint32_t i = 0; i < 4 * kOctets; ++i) {
        float& score = scores_[i / 4][i % 4];
        score = cap * tanhf(score * scales[i / 2 % 2] * inverse);
      }
      scales[0] = scales[1] = 1;
    }
    if (is_border) {
#pragma unroll
      for (uint32_t side = 0; side < 2; ++side) {
        const uint32_t position = position_of(side);
        const uint32_t oldest = position - window_start(attention, position);
        const uint32_t age = position - start - lane_index() % 4 * 2;  // Those of later positions wrap.
#pragma unroll
        for (uint32_t i = 0; i < 2 * kOctets; ++i) {
          if (age - (i / 2 * 8 + i % 2) > oldest) scores_[i / 2][2 * side + i % 2] = -INFINITY;
        }
      }
    }
#pragma unroll
    for (uint32_t side = 0; side < 2; ++side) {
      float peaks[2] = {scores_[0][2 * side], scores_[0][2 * side + 1]};
#pragma unroll
      for (uint32_t i = 2; i < 2 * kOctets; ++i)
        peaks[i % 2] = fmaxf(peaks[i % 2], scores_[i / 2][2 * side + i % 2]);
      // The peak follows the scores only when a share would pass 2^kSlack, so the sums seldom have to shrink.
      const float peak = largest_of_lanes<4>(fmaxf(peaks[0], peaks[1])) * scales[side];
      const float next = peak - peaks_[side] > kSlack ? peak : peaks_[side];
      shrinks[side] = ptx::two_to_the(peaks_[side] - next);
      peaks_[side] = next;
      totals_[side] *= shrinks[side];
#pragma unroll
      for (uint32_t i = 0; i < 2 * kOctets; ++i) {
        float& score = scores_[i / 2][2 * side + i % 2];
        score = ptx::two_to_the(fmaf(score, scales[side], -next));
        totals_[side] += score;
      }
    }
    take_in(shrinks);
  }

  // For a whole warp, after the last tile.
  __device__ __forceinline__ void finish() {
#pragma unroll
    for (uint32_t side = 0; side < 2; ++side) {
      totals_[side] = sum_of_lanes<4>(totals_[side]);
      peaks_[side] *= 1 / kLog2OfE;
    }
    // A total is never negative. But if warpgroup products are the last to read the queries, ptxas 13.0 can
    // give their registers to other values in the loop, which needs them again.
    if (ptx::has_warpgroups() && totals_[0] < 0) {
#pragma unroll
      for (const uint4& words : queries_)
        totals_[0] += __uint_as_float(words.x ^ words.y ^ words.z ^ words.w);
    }
  }

  __device__ __forceinline__ void store_result(const Attention& attention, uint32_t side, float* out) {
    const uint32_t size = attention.keys.head_size;
    const float scale = result_scale(attention, totals_[side]);
    const uint32_t first = lane_index() % 4 * 2;
    if (size == kSize) {
#pragma unroll
      for (uint32_t n = 0; n < kSize / 8; ++n) {
        *reinterpret_cast<float2*>(out + first + 8 * n) = {mixes_of(n)[2 * side] * scale,
                                                           mixes_of(n)[2 * side + 1] * scale};
      }
      return;
    }
#pragma unroll
    for (uint32_t i = 0; i < kSize / 4; ++i) {
      if (const uint32_t column = first + i / 2 * 8 + i % 2; column < size)
        out[column] = mixes_of(i / 2)[2 * side + i % 2] * scale;
    }
  }

  // The partials of a query's chunks lie `stride` apart.
  __device__ __forceinline__ void store_partials(uint32_t side, Partial* partials, uint32_t stride) {
#pragma unroll
    for (uint32_t n = 0; n < kSize / 8; ++n)
      pair_of(partials, stride, n) = {mixes_of(n)[2 * side], mixes_of(n)[2 * side + 1]};
    if (lane_index() % 4 == 0) partials->weight = {peaks_[side], totals_[side]};
  }

  // Replaces the sums with those of all the splits.
  __device__ __forceinline__ void join(Partial* const (&partials)[2], uint32_t stride, uint32_t split_count) {
#pragma unroll
    for (uint32_t i = 0; i < kSize / 2; ++i) mixes_of(i / 4)[i % 4] = 0;
    peaks_[0] = peaks_[1] = kNoPeak;
    totals_[0] = totals_[1] = 0;
#pragma unroll 1
    for (uint32_t split = 0; split < split_count; ++split) {
#pragma unroll
      for (uint32_t side = 0; side < 2; ++side) {
        const Weight weight = partials[side][split].weight;
        const float peak = fmaxf(peaks_[side], weight.peak);
        const float shrink = share_of(peaks_[side], peak);
        const float share = share_of(weight.peak, peak);
        peaks_[side] = peak;
        totals_[side] = fmaf(weight.total, share, totals_[side] * shrink);
#pragma unroll
        for (uint32_t n = 0; n < kSize / 8; ++n) {
          const float2 pair = pair_of(partials[side] + split, stride, n);
          float* own = mixes_of(n) + 2 * side;
          own[0] = fmaf(pair.x, share, own[0] * shrink);
          own[1] = fmaf(pair.y, share, own[1] * shrink);
        }
      }
    }
  }

 private:
  static constexpr uint32_t kChunks = parts(kSize, kChunkValues);
  static constexpr uint32_t kOctets = Tile::kOctets;
  static constexpr uint32_t kChunkOctets = kSize / kChunks / 8;
  static constexpr float kSlack = 8;

  __device__ __forceinline__ uint4& queries_of(uint32_t step) {
    if (step + 1 > shared_query_steps(kSize, ptx::has_warpgroups())) return queries_[step];
    return reinterpret_cast<uint4*>(ptx::shared_memory())[step * kSize + threadIdx.x];
  }

  __device__ __forceinline__ auto& mixes_of(uint32_t n) { return mixes_[n / kChunkOctets][n % kChunkOctets]; }

  // The lane's columns among 8n to 8n + 7.
  __device__ __forceinline__ static float2& pair_of(Partial* partials, uint32_t stride, uint32_t n) {
    return reinterpret_cast<float2*>(
        partials[n / kChunkOctets * stride].mixes)[n % kChunkOctets * 4 + lane_index() % 4];
  }

  // Readies the sums and the shares for the values of the tile.
  __device__ __forceinline__ void take_in(const float (&shrinks)[2]) {
    if (shrinks[0] != 1 || shrinks[1] != 1) {
#pragma unroll
      for (uint32_t i = 0; i < kSize / 2; ++i) mixes_of(i / 4)[i % 4] *= shrinks[i / 2 % 2];
    }
#pragma unroll
    for (uint32_t n = 0; n < kOctets; n += 2) {
      shares_[n / 2] = {ptx::round_to_halves(scores_[n][0], scores_[n][1]),
                        ptx::round_to_halves(scores_[n][2], scores_[n][3]),
                        ptx::round_to_halves(scores_[n + 1][0], scores_[n + 1][1]),
                        ptx::round_to_halves(scores_[n + 1][2], scores_[n + 1][3])};
    }
    if (ptx::has_warpgroups()) pin_operands();
  }

  __device__ __forceinline__ void pin_operands() {
#pragma unroll
    for (uint32_t i = 0; i < kSize / 2; ++i) ptx::pin(mixes_of(i / 4)[i % 4]);
#pragma unroll
    for (uint4& shares : shares_) ptx::pin(shares);
  }

  // In the sums, [n][i] belongs to side i / 2 and to slot or column 8n + 2t + i % 2.
  uint4 queries_[kSize / 16];
  float scores_[kOctets][4] = {};
  uint4 shares_[kOctets / 2];
  float mixes_[kChunks][kChunkOctets][4] = {};
  float scales_[2];  // From a product with a key to its score.
  float peaks_[2] = {kNoPeak, kNoPeak};
  float totals_[2] = {};  // Of this lane's shares.
};

}  // namespace aprhost::cuda
