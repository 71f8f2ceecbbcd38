// Attention to a float32 cache, without tensor cores, so that nothing is rounded to f16.
//
// A block takes 8 queries that share a key head, from one row or from several of a span, a page at a time.
// For the scores a thread takes a quarter of one key, for the softmax a warp takes a query, and for the mix a
// thread takes columns.
#include "plugins/backends/cuda/kernels/attention.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kTileQueries = 8;
constexpr uint32_t kThreads = kTileQueries * kLanes;
constexpr uint32_t kKeyParts = kThreads / kPageSlots;
constexpr uint32_t kColumnRounds = kMaxHeadSize / kThreads;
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

constexpr uint32_t float_tiles_per_span(const Attention& attention) {
  return parts(attention.longest_span * attention.heads_per_key, kTileQueries);
}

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
  float peak = -INFINITY;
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
      is_seen[i] = position + slot - seen.first <= seen.last - seen.first;
      scores[i] = is_seen[i] ? score : -INFINITY;
    }
    const float next = largest_of_lanes<kLanes>(fmaxf(fmaxf(scores[0], scores[1]), peak));
    const float base = next == -INFINITY ? 0 : next;
    const float shrink = expf(peak - base);
    float sum = 0;
#pragma unroll
    for (uint32_t i = 0; i < 2; ++i) {
      const float share = expf(scores[i] - base);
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

// The grid is (tiles of queries, key heads, splits).
__global__ void __launch_bounds__(kThreads, 2)
    float_attention_kernel(const __grid_constant__ Attention attention) {
  ptx::await_inputs();
  const Span span = attention.spans[blockIdx.x / float_tiles_per_span(attention)];
  const Row& first_row = attention.rows[span.first_row];
  const uint32_t group = attention.heads_per_key;
  const uint32_t first_query = blockIdx.x % float_tiles_per_span(attention) * kTileQueries;
  const uint32_t last_query = at_most(first_query + kTileQueries, span.row_count * group) - 1;
  if (first_query > last_query) return;
  const uint32_t last_position = first_row.position + last_query / group;
  uint32_t index = first_page(attention, first_row.position + first_query / group);
  if (index * kPageSlots > last_position) return;
  const auto row_of_query = [&](uint32_t query) { return span.first_row + query / group; };
  const auto head_of_query = [&](uint32_t query) { return blockIdx.y * group + query % group; };

  Shared& shared = *reinterpret_cast<Shared*>(ptx::shared_memory());
  const uint32_t size = attention.keys.head_size;
  const uint32_t padded_size = attention.keys.step_count() * kStepValues;
  const uint32_t warp = ptx::warp_index();
  const uint32_t own = at_most(first_query + warp, last_query);  // Queries that do not exist repeat the last.
  const float* query = attention.queries + offset_of(attention, row_of_query(own), head_of_query(own));
  for (uint32_t k = lane_index(); k < padded_size; k += kLanes)
    shared.queries()[k].of[warp] = k < size ? query[k] : 0;
  __syncthreads();

  const uint32_t position = first_row.position + own / group;
  const uint32_t* table = attention.tables + first_row.tables[attention.keys.kind];
  Softmax softmax;
  Numbers mixes[kColumnRounds] = {};
#pragma unroll 1
  for (; index * kPageSlots <= last_position; index += attention.split_count) {
    const size_t head =
        table[index] * attention.keys.page_values() + size_t{blockIdx.y} * attention.keys.head_values();
    score_page(attention.keys.floats() + head, padded_size, shared);
    __syncthreads();
    softmax.add_page(attention, index * kPageSlots, {window_start(attention, position), position}, shared);
    __syncthreads();
    const uint32_t slot_count = at_most(last_position + 1 - index * kPageSlots, kPageSlots);
#pragma unroll
    for (uint32_t round = 0; round < kColumnRounds; ++round) {
      if (const uint32_t column = round * kThreads + threadIdx.x; column < size)
        mix_page(attention.values.floats() + head + column, padded_size, slot_count, shared, mixes[round]);
    }
  }

  const bool whole = attention.split_count == 1;
#pragma unroll
  for (uint32_t q = 0; q < kTileQueries; ++q) {
    if (first_query + q > last_query) continue;
    const uint32_t row = row_of_query(first_query + q);
    const uint32_t head = head_of_query(first_query + q);
    float* out = whole ? attention.out + offset_of(attention, row, head)
                       : partial_of(attention, row, head, blockIdx.z);
    const float scale = whole ? 1 / shared.totals.of[q] : 1;
#pragma unroll
    for (uint32_t round = 0; round < kColumnRounds; ++round) {
      if (const uint32_t column = round * kThreads + threadIdx.x; column < size)
        out[column] = mixes[round].of[q] * scale;
    }
    if (!whole && threadIdx.x == q * kLanes) {
      out[size] = softmax.peak;
      out[size + 1] = softmax.total;
    }
  }
}

}  // namespace

uint32_t float_attention_warps(const Attention& attention) {
  return attention.span_count * float_tiles_per_span(attention) * attention.keys.head_count * kTileQueries;
}

void attend_floats(Queue& queue, const Attention& attention) {
  const dim3 grid(attention.span_count * float_tiles_per_span(attention), attention.keys.head_count,
                  attention.split_count);
  launch(queue, float_attention_kernel, grid, kTileQueries,
         sizeof(Shared) + attention.keys.step_count() * kStepValues * sizeof(Numbers), attention);
}

}  // namespace aprhost::cuda
