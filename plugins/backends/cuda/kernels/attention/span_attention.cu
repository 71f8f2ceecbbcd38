// Attention for prompts.
//
// A block takes up to 192 queries, 16 to a warp. Tiles of keys and values pass through a ring in shared
// memory, where the next is copied while one is used.
#include "plugins/backends/cuda/kernels/attention/span_attention.cuh"

#include "plugins/backends/cuda/kernels/attention/block_queries.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kSpanGroupWarps = 4;
constexpr uint32_t kSplitSlots = 768;  // Fewer are not worth a block of their own.
constexpr uint32_t kMostSpanSplits = 16;

// The registers allow no more. Warpgroups need fewer, since their second operands stay in shared memory.
constexpr uint32_t most_span_warps(uint32_t size, bool has_warpgroups) {
  return size == 128 && has_warpgroups ? 12 : 8;
}

struct SpanArguments {
  Attention attention;
  // Usually two. Several warpgroups are at different points of their rounds, and so need three. With one, a
  // copy starts only when the tile before it is done with.
  uint32_t stage_count;
};

// The tiles of a block's split. In each of them a thread sees to the same pieces.
template <uint32_t kSize>
struct TileRing {
  using Tile = CacheTile<kSize>;

  __device__ __forceinline__ static Tile& stage(uint32_t index) {
    auto* first = reinterpret_cast<uint4*>(ptx::shared_memory()) +
                  shared_query_steps(kSize, ptx::has_warpgroups()) * kSize;
    return reinterpret_cast<Tile*>(first)[index];
  }

  // Copies leave the columns past the head alone.
  __device__ __forceinline__ static void clear_padding(const Attention& attention, uint32_t stage_count) {
    if (attention.keys.padded_size() == kSize) return;
    auto* pieces = reinterpret_cast<uint4*>(&stage(0));
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < stage_count * 2 * Tile::kPieces; i += blockDim.x) {
      if (i % kSize >= attention.keys.padded_size()) pieces[i] = {0, 0, 0, 0};
    }
  }

  __device__ __forceinline__ static void request(const Attention& attention, size_t piece, Tile& tile) {
    const uint32_t size = attention.keys.padded_size();
    const uint32_t thread = ptx::pinned_thread_index();
    if (thread % kSize >= size) return;
    piece += thread / kSize * size + thread % kSize;
    const uint4* keys = pieces_of(attention.keys) + piece;
    const uint4* values = pieces_of(attention.values) + piece;
    // A block has a multiple of kSize threads, so each keeps its columns.
    const uint32_t step = blockDim.x / kSize * size;
#pragma unroll 1
    for (uint32_t i = thread; i < Tile::kPieces; i += blockDim.x, keys += step, values += step) {
      ptx::start_copy(tile.keys + i, keys);
      ptx::start_copy(tile.values + i, values);
    }
  }

  // For the whole block. A share of zero would not hide a NaN among the values from the queries that do not
  // see it, so in a border it moves to the key.
  __device__ __forceinline__ static void receive(const Attention& attention, bool is_border, Tile& tile) {
    ptx::await_copies();
    if (is_border) {
#pragma unroll 1
      for (uint32_t i = ptx::pinned_thread_index(); i < Tile::kPieces; i += blockDim.x) {
        if (i % kSize >= attention.keys.padded_size() || !has_nan(tile.values[i])) continue;
        tile.values[i] = {0, 0, 0, 0};
        tile.keys[i].x = 0xFFFFFFFF;
      }
    }
    if (ptx::has_warpgroups()) ptx::publish_rows();
    __syncthreads();
  }

  // An exponent of all ones carries into the sign.
  __device__ __forceinline__ static bool has_nan(uint4 halves) {
    const auto carry = [](uint32_t two) { return (two & 0x7C007C00) + 0x04000400; };
    return ((carry(halves.x) | carry(halves.y) | carry(halves.z) | carry(halves.w)) & 0x80008000) != 0;
  }
};

// It is worked out anew each time, since the loop has no register for it.
__device__ __forceinline__ uint32_t query_of_side(const BlockQueries& queries, uint32_t side) {
  const uint32_t thread = ptx::pinned_thread_index();
  return queries.first + thread / kLanes * kWarpQueries + 8 * side + thread % kLanes / 4;
}

// For a whole warp. It meets the same warp of the other splits.
template <uint32_t kSize>
__device__ __forceinline__ void store_span(const BlockQueries& queries, SpanSums<kSize>& sums) {
  const Attention& attention = queries.attention;
  const uint32_t first = queries.first + ptx::warp_index() * kWarpQueries;
  const uint32_t own[2] = {query_of_side(queries, 0), query_of_side(queries, 1)};
  if (first >= queries.end) return;
  sums.finish();
  if (queries.split_count > 1) {
    Partial* const partials[2] = {queries.meeting(own[0], 0).partials, queries.meeting(own[1], 0).partials};
#pragma unroll
    for (uint32_t side = 0; side < 2; ++side) {
      if (own[side] < queries.end)
        sums.store_partials(side, partials[side] + blockIdx.y, attention.split_count);
    }
    if (!queries.meeting(first, 0).is_joined_here(queries.split_count)) return;
    sums.join(partials, attention.split_count, queries.split_count);
  }
#pragma unroll
  for (uint32_t side = 0; side < 2; ++side) {
    if (own[side] < queries.end) sums.store_result(attention, side, queries.result(own[side]));
  }
}

template <uint32_t kSize>
__global__ void __launch_bounds__(most_span_warps(kSize, ptx::kHasWarpgroups) * kLanes,
                                  kSize == 64 && ptx::kHasWarpgroups ? 2 : 1)
    span_attention_kernel(const __grid_constant__ SpanArguments arguments) {
  using Ring = TileRing<kSize>;
  constexpr uint32_t kSlots = CacheTile<kSize>::kSlots;
  const Attention& attention = arguments.attention;
  const uint32_t block_queries = blockDim.x / kLanes * kWarpQueries;
  const BlockQueries queries(attention, block_queries, kSplitSlots);
  if (!queries.has_work()) return ptx::await_inputs();
  const uint32_t stride = queries.split_count * kSlots;
  const auto request = [&](uint32_t start, uint32_t stage) {
    if (start < queries.latest.end)
      Ring::request(attention, piece_of(attention, queries.span, queries.key_head, start),
                    Ring::stage(stage));
  };
  const auto receive = [&](uint32_t start, uint32_t stage) {
    if (start < queries.latest.end)
      Ring::receive(attention, queries.is_border(start, kSlots), Ring::stage(stage));
  };
  const auto after = [&](uint32_t stage) { return stage + 1 == arguments.stage_count ? 0 : stage + 1; };
  const bool has_one_stage = !ptx::has_warpgroups() && arguments.stage_count == 1;
  // The block meets once for each tile. Each warpgroup does so at another point of its round, so that some
  // multiply while another softens: at its end, before the softmax, or after that.
  const uint32_t phase = ptx::has_warpgroups() ? ptx::warp_index() / kSpanGroupWarps : 0;
  uint32_t start = queries.first_start(kSlots);
  uint32_t stage = 0;
  Ring::clear_padding(attention, arguments.stage_count);
  ptx::await_inputs();

  request(start, 0);
  if (phase != 0) request(start + stride, 1);
  SpanSums<kSize> sums;
  sums.stage(attention, {queries.input(query_of_side(queries, 0)), queries.input(query_of_side(queries, 1))});
  receive(start, 0);
#pragma unroll 1
  do {
    const uint32_t next = after(stage);
    // A warpgroup asks for the next tile while it has to wait for a product anyway.
    if (!ptx::has_warpgroups() && !has_one_stage) request(start + stride, next);
    sums.start_scores(Ring::stage(stage));
    if (ptx::has_warpgroups() && phase == 0) request(start + stride, next);
    sums.await_scores();
    if (phase == 1) receive(start + stride, next);
    sums.soften(attention, start, queries.is_border(start, kSlots),
                [&](uint32_t side) { return queries.position(query_of_side(queries, side)); });
    if (phase == 2) receive(start + stride, next);
    sums.start_mixes(Ring::stage(stage));
    if (phase != 0) request(start + 2 * stride, after(next));
    sums.await_mixes();
    if (has_one_stage) {
      __syncthreads();
      request(start + stride, next);
    }
    if (phase == 0) receive(start + stride, next);
    start += stride;
    stage = next;
  } while (start < queries.latest.end);
  store_span(BlockQueries(attention, block_queries, kSplitSlots), sums);
}

}  // namespace

void load_span_attention(const Queue& queue, uint32_t head_size) {
  with_head_size(head_size,
                 [&](auto size) { load_attention_kernel(queue, span_attention_kernel<size.value>); });
}

void attend_spans(Queue& queue, Attention attention, const AttentionLimits& limits) {
  with_head_size(attention.keys.head_size, [&](auto size) {
    const auto blocks = [&](uint32_t warps) { return blocks_per_split(attention, warps * kWarpQueries); };
    // Large blocks read the cache less often. Small ones fill the device more evenly, and one starts or ends
    // while the others multiply.
    uint32_t warps = most_span_warps(size.value, queue.has_warpgroups);
    if ((queue.has_warpgroups && limits.depth <= limits.shallow_depth) ||
        blocks(warps) < queue.multiprocessor_count)
      warps = std::max(kSpanGroupWarps, size.value / kLanes);
    const uint32_t wanted_blocks = queue.multiprocessor_count * (warps == kSpanGroupWarps ? 2 : 1);
    attention.split_count = std::clamp(
        std::min(most_splits(attention, limits, blocks(warps), wanted_blocks), limits.depth / kSplitSlots),
        1U, kMostSpanSplits);
    const size_t tile_bytes = sizeof(CacheTile<size.value>);
    const size_t query_bytes =
        shared_query_steps(size.value, queue.has_warpgroups) * size.value * sizeof(uint4);
    const uint32_t stage_count = at_most((queue.shared_bytes - query_bytes) / tile_bytes,
                                         queue.has_warpgroups && warps > kSpanGroupWarps ? 3 : 2);
    launch(queue, span_attention_kernel<size.value>, dim3(blocks(warps), attention.split_count), warps,
           query_bytes + stage_count * tile_bytes, {attention, stage_count});
  });
}

}  // namespace aprhost::cuda
