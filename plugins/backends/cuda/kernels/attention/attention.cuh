// What the kernels of attention share. They go through the cache with a running softmax. Blocks that split a
// context leave partial results, and the last to finish joins them, always in the same order.
#pragma once

#include <algorithm>
#include <cfloat>
#include <type_traits>

#include "plugins/backends/cuda/kernels/attention/attention.hpp"
#include "plugins/backends/cuda/kernels/common.cuh"

namespace aprhost::cuda {

constexpr float kLog2OfE = 1.44269504089F;
// The peak before any score. It is finite, so that a difference of two peaks is always a number.
constexpr float kNoPeak = -FLT_MAX;

// The first position that is seen from `position`.
constexpr uint32_t window_start(const Attention& attention, uint32_t position) {
  return attention.window != 0 && position >= attention.window ? position + 1 - attention.window : 0;
}

// Positions from `first` to before `end`.
struct Range {
  uint32_t first;
  uint32_t end;

  constexpr bool has(uint32_t position) const { return position >= first && position < end; }
};

constexpr Range seen_from(const Attention& attention, uint32_t position) {
  return {window_start(attention, position), position + 1};
}

__device__ __forceinline__ size_t offset_of(const Attention& attention, uint32_t row, uint32_t head) {
  return size_t{row} * stride_of(attention.sources[0].width) + head * attention.keys.head_size;
}

// Both tables are the one of this cache.
__device__ __forceinline__ Span span_at(const Attention& attention, uint32_t index) {
  const Span& span = attention.spans[index];
  const uint32_t table = span.tables[attention.keys.kind];
  return {span.first_row, span.row_count, span.position, span.first_new, {table, table}};
}

// Where a key head's slots from `position` on, which is a multiple of 8, start in either cache of f16. That
// is counted in pieces, which are 8 columns of a slot.
__device__ __forceinline__ size_t piece_of(const Attention& attention, const Span& span, uint32_t key_head,
                                           uint32_t position) {
  const Cache& cache = attention.keys;
  const uint32_t page = attention.tables[span.tables[0] + position / kPageSlots];
  return ((size_t{page} * cache.head_count + key_head) * (kPageSlots / 8) + position % kPageSlots / 8) *
         cache.padded_size();
}

__device__ __forceinline__ uint4* pieces_of(const Cache& cache) { return static_cast<uint4*>(cache.data); }

__device__ __forceinline__ float share_of(float score, float peak) {
  return ptx::two_to_the((score - peak) * kLog2OfE);
}

// A lane's four columns of a Partial.
struct Mix {
  float4 sums;
  float peak;
  float total;
};

// For a whole warp: the largest of some numbers. Their order is that of these bits.
__device__ __forceinline__ float peak_of_warp(float peak) {
  const auto flip = [](uint32_t bits, bool is_negative) {
    return bits ^ (is_negative ? 0xFFFFFFFF : 0x80000000);
  };
  const uint32_t rank = ptx::largest_of_warp(flip(__float_as_uint(peak), __float_as_uint(peak) >> 31 != 0));
  return __uint_as_float(flip(rank, rank >> 31 == 0));
}

// Joins partials that lie kStrideBytes apart, for a whole warp. Each lane weighs one or two of up to kMost.
template <uint32_t kMost, uint32_t kStrideBytes>
class Joiner {
 public:
  __device__ __forceinline__ Joiner(const Partial* partials, uint32_t count)
      : bytes_(reinterpret_cast<const std::byte*>(partials)), count_(count) {
#pragma unroll
    for (uint32_t i = 0; i < kOwn; ++i) {
      const uint32_t index = i * kLanes + lane_index() % kMost;
      own_[i] = index < count ? reinterpret_cast<const Partial*>(bytes_ + index * kStrideBytes)->weight
                              : Weight{kNoPeak, 0};
    }
  }

  // Each batch is read while the one before it is added.
  __device__ __forceinline__ Mix joined() {
    float4 evens[kJoinBatch];
    float4 odds[kJoinBatch];
    read(0, evens);
    if (kMost > kJoinBatch) read(kJoinBatch, odds);
    weigh();
#pragma unroll 1
    for (uint32_t first = 0;; first += 2 * kJoinBatch) {
      add(first, evens);
      if (kMost == kJoinBatch || first + kJoinBatch >= count_) return whole_;
      if (first + 2 * kJoinBatch < count_) read(first + 2 * kJoinBatch, evens);
      add(first + kJoinBatch, odds);
      if (first + 2 * kJoinBatch >= count_) return whole_;
      if (first + 3 * kJoinBatch < count_) read(first + 3 * kJoinBatch, odds);
    }
  }

 private:
  static constexpr uint32_t kOwn = parts(kMost, kLanes);

  // Adjacent partials have room after them, so a whole batch is read.
  __device__ __forceinline__ void read(uint32_t first, float4 (&quads)[kJoinBatch]) const {
    const std::byte* batch = bytes_ + first * kStrideBytes + lane_index() * sizeof(float4);
#pragma unroll
    for (uint32_t i = 0; i < kJoinBatch; ++i) {
      const bool exists = kStrideBytes == sizeof(Partial) || first + i < count_;
      quads[i] = exists ? load<float4>(batch + i * kStrideBytes) : float4{0, 0, 0, 0};
    }
  }

  __device__ __forceinline__ void weigh() {
    whole_.peak = peak_of_warp(fmaxf(own_[0].peak, own_[kOwn - 1].peak));
#pragma unroll
    for (uint32_t i = 0; i < kOwn; ++i) {
      shares_[i] = share_of(own_[i].peak, whole_.peak);
      whole_.total = fmaf(shares_[i], own_[i].total, whole_.total);
    }
    whole_.total = sum_of_lanes<at_most(kMost, kLanes)>(whole_.total);
  }

  __device__ __forceinline__ void add(uint32_t first, const float4 (&quads)[kJoinBatch]) {
    float4& sums = whole_.sums;
#pragma unroll
    for (uint32_t i = 0; i < kJoinBatch; ++i) {
      const float share = __shfl_sync(kAllLanes, first < kLanes ? shares_[0] : shares_[kOwn - 1], first + i);
      if (i >= count_ - first) continue;
      sums = {fmaf(share, quads[i].x, sums.x), fmaf(share, quads[i].y, sums.y),
              fmaf(share, quads[i].z, sums.z), fmaf(share, quads[i].w, sums.w)};
    }
  }

  const std::byte* bytes_;
  uint32_t count_;
  Weight own_[kOwn];
  float shares_[kOwn];
  Mix whole_ = {};
};

__device__ __forceinline__ Mix joined(const Partial* partials, uint32_t count) {
  if (count <= kJoinBatch) return Joiner<kJoinBatch, sizeof(Partial)>(partials, count).joined();
  return Joiner<kMostSplits, sizeof(Partial)>(partials, count).joined();
}

// What the sums of a query are multiplied by in the end.
__device__ __forceinline__ float result_scale(const Attention& attention, float total) {
  return __fdividef(1, total) * inverse_of_gain(attention.values.gain);
}

// Writes those of four columns that a query's result has.
__device__ __forceinline__ void store_columns(const Attention& attention, float* result, uint32_t column,
                                              float4 quad) {
  const uint32_t size = attention.keys.head_size;
  if (size % 4 == 0) {
    if (column < size) *reinterpret_cast<float4*>(result + column) = quad;
    return;
  }
  const float values[4] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
  for (uint32_t i = 0; i < 4; ++i) {
    if (column + i < size) result[column + i] = values[i];
  }
}

// For a whole warp: writes a chunk of a query's result.
__device__ __forceinline__ void store_mix(const Attention& attention, float* result, uint32_t chunk,
                                          const Mix& mix) {
  const float scale = result_scale(attention, mix.total);
  store_columns(attention, result, chunk * kChunkValues + 4 * lane_index(),
                {mix.sums.x * scale, mix.sums.y * scale, mix.sums.z * scale, mix.sums.w * scale});
}

// Where the splits meet for one chunk of a query. Those of a row's chunks and heads are numbered in turn.
constexpr uint32_t meeting_index(const Attention& attention, uint32_t span, uint32_t row_of_span,
                                 uint32_t head) {
  return ((span * attention.longest_span + row_of_span) * attention.head_count() + head) *
         attention.chunk_count();
}

struct Meeting {
  Partial* partials;
  uint32_t* arrivals;

  __device__ __forceinline__ Meeting(const Attention& attention, uint32_t index)
      : partials(attention.partials + index * attention.split_count), arrivals(attention.arrivals + index) {}

  // For a whole warp, once it has written its partials. If it is the last, it can read all the others'.
  __device__ __forceinline__ bool is_joined_here(uint32_t split_count) const {
    __syncwarp();
    uint32_t is_last = 0;
    if (lane_index() == 0) is_last = ptx::arrives_last(arrivals, split_count);
    __syncwarp();
    return __shfl_sync(kAllLanes, is_last, 0) != 0;
  }
};

// As many splits as there is room for, and as fill `wanted_blocks`.
inline uint32_t most_splits(const Attention& attention, const AttentionLimits& limits, uint32_t block_count,
                            uint32_t wanted_blocks) {
  if (limits.is_reproducible) return kReproducibleSplits;
  const size_t meetings = size_t{attention.span_count} * attention.longest_span * attention.head_count() *
                          attention.chunk_count();
  return std::clamp<size_t>(std::min<size_t>(wanted_blocks / block_count, limits.partial_count / meetings), 1,
                            kMostSplits);
}

template <uint32_t kValue>
using Constant = std::integral_constant<uint32_t, kValue>;

// The kernels for an f16 cache are made for three sizes of a head, and fill smaller ones with zeros.
template <class Use>
void with_head_size(uint32_t size, Use use) {
  if (size <= 64) return use(Constant<64>());
  if (size <= 128) return use(Constant<128>());
  use(Constant<kMaxHalfHeadSize>());
}

// With no more registers than these, eight warps can run beside a token's products.
constexpr uint32_t kCompanionRegisters = 112;
#ifndef __maxnreg__  // It came with CUDA 12.4.
#define __maxnreg__(count)
#endif

template <class Arguments>
void load_attention_kernel(const Queue& queue, void (*kernel)(Arguments)) {
  allow_shared_bytes(kernel, queue.shared_bytes);
  prefer_shared_memory(kernel);
}

void load_row_attention(const Queue& queue, uint32_t head_size);
void attend_rows(Queue& queue, Attention attention, const AttentionLimits& limits);
void load_span_attention(const Queue& queue, uint32_t head_size);
void attend_spans(Queue& queue, Attention attention, const AttentionLimits& limits);
// Returns whether the code that is loaded has TF32, which the next function needs.
bool load_float_attention(const Queue& queue, uint32_t head_size);
void attend_floats(Queue& queue, const Attention& attention, const AttentionLimits& limits);
void attend_scalars(Queue& queue, const Attention& attention, const AttentionLimits& limits);

}  // namespace aprhost::cuda
