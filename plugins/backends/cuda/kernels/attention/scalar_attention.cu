// Attention to a float32 cache on Turing, whose tensor cores take nothing finer than f16.
//
// A block takes 8 queries that share a key head, from one row or from several of a span, a page at a time.
// For the scores a thread takes a quarter of one key, for the softmax a warp takes a query, and for the mix a
// thread takes columns.
#include "plugins/backends/cuda/kernels/attention/block_queries.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kTileQueries = 8;
constexpr uint32_t kThreads = kTileQueries * kLanes;
constexpr uint32_t kKeyParts = kThreads / kPageSlots;
constexpr uint32_t kColumnRounds = kMaxHeadSize / kThreads;
// Later devices do not run this kernel, and some would spill its registers.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
constexpr uint32_t kScalarBlocks = 1;
#else
constexpr uint32_t kScalarBlocks = 2;
#endif
constexpr float kUnseen = -1;  // In place of a share, since a share of zero would not hide a NaN.

// One number for each query.
struct alignas(16) Numbers {
  float of[kTileQueries];
};

// The queries follow it, as Numbers[column].
struct Shared {
  float scores[kKeyParts][kTileQueries][kPageSlots];
  Numbers shares[kPageSlots];
  Numbers shrinks;  // The factors by which the earlier shares shrink.
  Numbers totals;

  __device__ __forceinline__ Numbers* queries() { return reinterpret_cast<Numbers*>(this + 1); }
};

__device__ __forceinline__ void score_page(const float* keys, uint32_t padded_size, Shared& shared) {
  const uint32_t slot = threadIdx.x % kPageSlots;
  const uint32_t part = threadIdx.x / kPageSlots;
  float sums[kTileQueries] = {};
#pragma unroll 4
  for (uint32_t k = 4 * part; k < padded_size; k += 4 * kKeyParts) {
    const auto quad = load<float4>(keys + k * kPageSlots + 4 * slot);
    const float key[4] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
    for (uint32_t i = 0; i < 4; ++i) {
      const Numbers queries = shared.queries()[k + i];
#pragma unroll
      for (uint32_t q = 0; q < kTileQueries; ++q) sums[q] = fmaf(key[i], queries.of[q], sums[q]);
    }
  }
#pragma unroll
  for (uint32_t q = 0; q < kTileQueries; ++q) shared.scores[part][q][slot] = sums[q];
}

// The running softmax of a warp's query.
struct Softmax {
  float peak = kNoPeak;
  float total = 0;

  // Turns the scores of the page that starts at `position` into shares.
  __device__ __forceinline__ void add_page(const Attention& attention, uint32_t position, Range seen,
                                           Shared& shared) {
    const uint32_t query = ptx::warp_index();
    float scores[2];
    bool is_seen[2];
#pragma unroll
    for (uint32_t i = 0; i < 2; ++i) {
      const uint32_t slot = i * kLanes + lane_index();
      float score = 0;
#pragma unroll
      for (const auto& part : shared.scores) score += part[query][slot];
      score *= attention.scale;
      if (attention.cap != 0) score = softcap(score, attention.cap);
      is_seen[i] = seen.has(position + slot);
      scores[i] = is_seen[i] ? score : -INFINITY;
    }
    const float next = largest_of_lanes<kLanes>(fmaxf(fmaxf(scores[0], scores[1]), peak));
    const float shrink = expf(peak - next);
    float sum = 0;
#pragma unroll
    for (uint32_t i = 0; i < 2; ++i) {
      const float share = expf(scores[i] - next);
      shared.shares[i * kLanes + lane_index()].of[query] = is_seen[i] ? share : kUnseen;
      sum += share;
    }
    peak = next;
    total = fmaf(total, shrink, sum_of_lanes<kLanes>(sum));
    if (lane_index() == 0) {
      shared.shrinks.of[query] = shrink;
      shared.totals.of[query] = total;
    }
  }
};

// `values` is at the thread's column in the first slot.
__device__ __forceinline__ void mix_page(const float* values, uint32_t padded_size, uint32_t slot_count,
                                         const Shared& shared, Numbers& mixes) {
#pragma unroll
  for (uint32_t q = 0; q < kTileQueries; ++q) mixes.of[q] *= shared.shrinks.of[q];
#pragma unroll 8
  for (uint32_t slot = 0; slot < slot_count; ++slot) {
    const float value = values[slot * padded_size];
    const Numbers shares = shared.shares[slot];
#pragma unroll
    for (uint32_t q = 0; q < kTileQueries; ++q) {
      if (shares.of[q] != kUnseen) mixes.of[q] = fmaf(shares.of[q], value, mixes.of[q]);
    }
  }
}

__global__ void __launch_bounds__(kThreads, kScalarBlocks)
    scalar_attention_kernel(const __grid_constant__ Attention attention) {
  ptx::await_inputs();
  const BlockQueries queries(attention, kTileQueries, kPageSlots);
  if (!queries.has_work()) return;
  Shared& shared = *reinterpret_cast<Shared*>(ptx::shared_memory());
  const uint32_t size = attention.keys.head_size;
  const uint32_t padded_size = attention.keys.padded_size();
  const uint32_t warp = ptx::warp_index();
  const uint32_t own = queries.first + warp;
  const float* input = queries.input(own);
  for (uint32_t k = lane_index(); k < padded_size; k += kLanes)
    shared.queries()[k].of[warp] = k < size ? input[k] : 0;
  __syncthreads();

  const Range seen = seen_from(attention, queries.position(own));
  Softmax softmax;
  Numbers mixes[kColumnRounds] = {};
#pragma unroll 1
  for (uint32_t start = queries.first_start(kPageSlots); start < queries.latest.end;
       start += queries.split_count * kPageSlots) {
    const size_t page = float_page_of(queries, start);
    score_page(attention.keys.floats() + page, padded_size, shared);
    __syncthreads();
    softmax.add_page(attention, start, seen, shared);
    __syncthreads();
    const uint32_t slot_count = at_most(queries.latest.end - start, kPageSlots);
#pragma unroll
    for (uint32_t round = 0; round < kColumnRounds; ++round) {
      if (const uint32_t column = round * kThreads + threadIdx.x; column < size)
        mix_page(attention.values.floats() + page + column, padded_size, slot_count, shared, mixes[round]);
    }
  }

#pragma unroll
  for (uint32_t i = 0; i < kTileQueries * kColumnRounds; ++i) {
    const uint32_t q = i / kColumnRounds;
    const uint32_t column = i % kColumnRounds * kThreads + threadIdx.x;
    const float mix = mixes[i % kColumnRounds].of[q];
    if (queries.first + q >= queries.end || column >= size) continue;
    if (queries.split_count == 1) {
      queries.result(queries.first + q)[column] = mix * result_scale(attention, shared.totals.of[q]);
    } else {
      queries.partial(queries.first + q, column / kChunkValues).mixes[column % kChunkValues] = mix;
    }
  }
  if (queries.split_count == 1) return;
  if (own < queries.end && lane_index() < attention.chunk_count())
    queries.partial(own, lane_index()).weight = {softmax.peak, softmax.total};
  queries.join();
}

}  // namespace

void attend_scalars(Queue& queue, const Attention& attention, const AttentionLimits& limits) {
  launch_over_pages(queue, scalar_attention_kernel, attention, limits, kTileQueries,
                    sizeof(Shared) + attention.keys.padded_size() * sizeof(Numbers));
}

}  // namespace aprhost::cuda
