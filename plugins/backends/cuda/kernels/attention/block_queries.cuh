// The queries of a block that takes adjacent rows of a span. They share a key head, and are counted through
// the heads of its group and then through the rows. The grid is (spans and their blocks and key heads,
// splits).
#pragma once

#include "plugins/backends/cuda/kernels/attention/attention.cuh"

namespace aprhost::cuda {

constexpr uint32_t blocks_per_span(const Attention& attention, uint32_t block_queries) {
  return parts(attention.longest_span * attention.heads_per_key, block_queries);
}

constexpr uint32_t blocks_per_split(const Attention& attention, uint32_t block_queries) {
  return blocks_per_span(attention, block_queries) * attention.span_count * attention.keys.head_count;
}

struct BlockQueries {
  const Attention& attention;
  uint32_t span_index;
  uint32_t key_head;
  Span span;
  uint32_t first;
  uint32_t end;
  // What the first and the last see.
  Range earliest;
  Range latest;
  uint32_t split_count;

  // The last queries of a span see the most, so their blocks come first. A split has at least `split_slots`.
  __device__ __forceinline__ BlockQueries(const Attention& all, uint32_t block_queries, uint32_t split_slots)
      : attention(all) {
    const uint32_t block = blockIdx.x / attention.keys.head_count;
    const uint32_t blocks = blocks_per_span(attention, block_queries);
    span_index = block / blocks;
    key_head = blockIdx.x % attention.keys.head_count;
    span = span_at(attention, span_index);
    first = (blocks - 1 - block % blocks) * block_queries;
    end = at_most(first + block_queries, span.row_count * attention.heads_per_key);
    earliest = seen_from(attention, position(first));
    latest = seen_from(attention, position(end - 1));
    split_count = at_most(parts(latest.end - earliest.first, split_slots), attention.split_count);
  }

  __device__ __forceinline__ bool has_work() const { return first < end && blockIdx.y < split_count; }
  // The splits take tiles of `slot_count` in turn. This is where the block's first one starts.
  __device__ __forceinline__ uint32_t first_start(uint32_t slot_count) const {
    return (earliest.first / slot_count + blockIdx.y) * slot_count;
  }
  // Whether any query does not see all of a tile.
  __device__ __forceinline__ bool is_border(uint32_t start, uint32_t slot_count) const {
    return start < latest.first || start + slot_count > earliest.end;
  }

  // In all these, queries that do not exist repeat the last.
  __device__ __forceinline__ uint32_t position(uint32_t query) const { return span.position + row(query); }
  __device__ __forceinline__ const float* input(uint32_t query) const {
    return attention.sources[0].values + offset_of(attention, span.first_row + row(query), head(query));
  }
  __device__ __forceinline__ float* result(uint32_t query) const {
    return attention.out + offset_of(attention, span.first_row + row(query), head(query));
  }
  __device__ __forceinline__ Meeting meeting(uint32_t query, uint32_t chunk) const {
    return {attention, meeting_index(attention, span_index, row(query), head(query)) + chunk};
  }
  __device__ __forceinline__ Partial& partial(uint32_t query, uint32_t chunk) const {
    return meeting(query, chunk).partials[blockIdx.y];
  }

  // For the whole block, once it has written its partials. Each warp sees to some of them, counted through
  // the chunks of the queries, and writes their results if its split is the last.
  __device__ __forceinline__ void join() const {
    __syncthreads();
    const uint32_t chunks = attention.chunk_count();
    const uint32_t count = parts((end - first) * chunks, blockDim.x / kLanes);
    uint32_t item = first * chunks + ptx::warp_index() * count;
    const uint32_t end_item = at_most(item + count, end * chunks);
    if (item >= end_item || !meeting(item / chunks, item % chunks).is_joined_here(split_count)) return;
#pragma unroll 1
    for (; item < end_item; ++item) {
      store_mix(attention, result(item / chunks), item % chunks,
                joined(meeting(item / chunks, item % chunks).partials, split_count));
    }
  }

 private:
  __device__ __forceinline__ uint32_t row(uint32_t query) const {
    return at_most(query, end - 1) / attention.heads_per_key;
  }
  __device__ __forceinline__ uint32_t head(uint32_t query) const {
    return key_head * attention.heads_per_key + at_most(query, end - 1) % attention.heads_per_key;
  }
};

// Where a key head's page with `position` starts in either cache of float32.
__device__ __forceinline__ size_t float_page_of(const BlockQueries& queries, uint32_t position) {
  const Cache& cache = queries.attention.keys;
  return queries.attention.tables[queries.span.tables[0] + position / kPageSlots] * cache.page_values() +
         size_t{queries.key_head} * cache.head_values();
}

// Queues a kernel for a float32 cache, whose splits take pages.
inline void launch_over_pages(Queue& queue, void (*kernel)(Attention), Attention attention,
                              const AttentionLimits& limits, uint32_t block_queries, size_t shared_bytes) {
  constexpr uint32_t kWarps = 8;
  const uint32_t blocks = blocks_per_split(attention, block_queries);
  attention.split_count = at_most(most_splits(attention, limits, blocks, queue.multiprocessor_count),
                                  parts(limits.depth, kPageSlots));
  launch(queue, kernel, dim3(blocks, attention.split_count), kWarps, shared_bytes, attention);
}

}  // namespace aprhost::cuda
