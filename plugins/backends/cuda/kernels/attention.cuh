// What the kernels of attention share. They take a page at a time, with a running softmax. The two for an f16
// cache run on tensor cores: in a tile of 16 queries, lane 4g + t follows queries g and g + 8, its two sides.
#pragma once

#include "plugins/backends/cuda/kernels/attention.hpp"
#include "plugins/backends/cuda/kernels/common.cuh"

namespace aprhost::cuda {

constexpr uint32_t kQueries = 16;
// The steps of a head's result that one warp of a span, or one block of a row, makes. Larger heads take
// several, which each compute the scores.
constexpr uint32_t kOutputSteps = 4;
constexpr uint32_t kOctets = kPageSlots / 8;

constexpr uint32_t slices_per_head(const Attention& attention) {
  return parts(attention.keys.step_count(), kOutputSteps);
}
constexpr uint32_t head_count(const Attention& attention) {
  return attention.keys.head_count * attention.heads_per_key;
}

// The first position that is seen from `position`.
constexpr uint32_t window_start(const Attention& attention, uint32_t position) {
  return attention.window != 0 && position >= attention.window ? position + 1 - attention.window : 0;
}

// Positions, both included.
struct Range {
  uint32_t first;
  uint32_t last;
};

__device__ __forceinline__ size_t offset_of(const Attention& attention, uint32_t row, uint32_t head) {
  const uint32_t size = attention.keys.head_size;
  return size_t{row} * stride_of(head_count(attention) * size) + head * size;
}

__device__ __forceinline__ float* partial_of(const Attention& attention, uint32_t row, uint32_t head,
                                             uint32_t split) {
  return attention.partials + ((size_t{row} * head_count(attention) + head) * attention.split_count + split) *
                                  (attention.keys.head_size + 2);
}

// One key head of one sequence.
struct Pages {
  const uint32_t* table;
  uint32_t key_head;

  __device__ __forceinline__ const uint4* head(const Cache& cache, uint32_t index) const {
    return reinterpret_cast<const uint4*>(cache.halves() + table[index] * cache.page_values() +
                                          size_t{key_head} * cache.head_values());
  }
  __device__ __forceinline__ void fetch(const Attention& attention, uint32_t index) const {
    ptx::prefetch_to_l2(head(attention.keys, index), 2 * attention.keys.head_values());
    ptx::prefetch_to_l2(head(attention.values, index), 2 * attention.keys.head_values());
  }
};

// The first page of the block's split that is seen from `position`, if it reaches that far.
__device__ __forceinline__ uint32_t first_page(const Attention& attention, uint32_t position) {
  const uint32_t page = window_start(attention, position) / kPageSlots;
  return page + (blockIdx.z + attention.split_count - page % attention.split_count) % attention.split_count;
}

// Which of the lane's slots in each octet of the page at `position` are seen. The values in the others may be
// anything, NaNs too, so they are cleared.
__device__ __forceinline__ void mask_slots(uint32_t position, Range seen, uint32_t (&masks)[kOctets]) {
#pragma unroll
  for (uint32_t n = 0; n < kOctets; ++n) {
    const uint32_t index = position + 8 * n + lane_index() % 4 * 2 - seen.first;
    const uint32_t last = seen.last - seen.first;
    masks[n] = (index <= last ? 0xFFFF : 0) | (index + 1 <= last ? 0xFFFF0000 : 0);
  }
}

// Adds the values of eight columns in one half of a page, times their shares.
__device__ __forceinline__ void mix_half(const uint4 (&shares)[kOctets / 2], const uint32_t (&masks)[kOctets],
                                         uint32_t half, uint4 values, float (&mixes)[4]) {
  const uint32_t n = 4 * half;
  ptx::mma_halves(mixes, shares[n / 2], {values.x & masks[n], values.y & masks[n + 1]});
  ptx::mma_halves(mixes, shares[n / 2 + 1], {values.z & masks[n + 2], values.w & masks[n + 3]});
}

// Writes one side's columns to `out`, or to the block's split of `partials`. mixes[n][i] belongs to side i /
// 2 and column first_column + 8n + 2t + i % 2.
template <uint32_t kCount>
__device__ __forceinline__ void store_mixes(const Attention& attention, uint32_t row, uint32_t head,
                                            uint32_t side, uint32_t first_column,
                                            const float (&mixes)[kCount][4], float peak, float total) {
  const uint32_t size = attention.keys.head_size;
  const bool whole = attention.split_count == 1;
  float* out =
      whole ? attention.out + offset_of(attention, row, head) : partial_of(attention, row, head, blockIdx.z);
  const float scale = whole ? 1 / (total * attention.values.gain) : 1;
#pragma unroll
  for (uint32_t i = 0; i < 2 * kCount; ++i) {
    const uint32_t column = first_column + i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
    if (column < size) out[column] = mixes[i / 2][2 * side + i % 2] * scale;
  }
  if (!whole && first_column == 0 && lane_index() % 4 == 0) {
    out[size] = peak;
    out[size + 1] = total;
  }
}

// The warps that each split keeps busy, and the kernel that fills `out` or `partials`.
uint32_t row_attention_warps(const Attention& attention);
void attend_rows(Queue& queue, const Attention& attention);
uint32_t span_attention_warps(const Attention& attention);
void attend_spans(Queue& queue, const Attention& attention);
uint32_t float_attention_warps(const Attention& attention);
void attend_floats(Queue& queue, const Attention& attention);

}  // namespace aprhost::cuda
