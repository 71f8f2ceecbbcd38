// Attention for single rows, which has to end soon if the context is short, and to keep the memory busy if it
// is long.
//
// A block takes up to 8 queries of a row that share a key head. The context is cut into strips, counted from
// the newest, which are dealt to the splits and then to their warps. A warp copies each of its strips to
// shared memory of its own, and the first while the kernel before this one still runs.
#include "plugins/backends/cuda/kernels/attention/row_attention.cuh"

#include "plugins/backends/cuda/kernels/attention/heads.cuh"

namespace aprhost::cuda {
namespace {

// The largest heads need more registers, which only one warp for each scheduler has beside a token's
// products.
constexpr uint32_t most_strip_warps(uint32_t size) { return size <= 128 ? 8 : 4; }
// A context that is split at all is spread this far at least, so that its warps seldom share a
// multiprocessor.
constexpr uint32_t kLeastSplits = 8;

struct RowArguments {
  Attention attention;
  uint32_t warp_count;
  uint32_t unsplit_strips;  // So many take one block less time than splits need to meet.
  uint32_t least_splits;

  constexpr uint32_t splits_for(uint32_t strip_count) const {
    if (strip_count <= unsplit_strips) return 1;
    const uint32_t filled = parts(strip_count, warp_count);
    return at_most(at_most(filled < least_splits ? least_splits : filled, strip_count),
                   attention.split_count);
  }
};

// What a block needs at its end, worked out while it waits. The first two are of its first query.
struct alignas(32) RowEnding {
  size_t result;
  uint32_t meeting;
  uint32_t query_count;
  uint32_t busy_warps;  // Those that have a strip.
  uint32_t split_count;
};

// A strip for each warp follows it.
template <uint32_t kSize>
struct alignas(128) RowShared {
  uint4 queries[kSize];  // Like the keys of 8 slots.
  RowEnding ending;
  float scales[kRowQueries];  // For each query, from a product with a key to its score.

  __device__ __forceinline__ Strip<kSize>* strips() { return reinterpret_cast<Strip<kSize>*>(this + 1); }
};

// Four columns of a slot, among pieces that have `size` columns.
__device__ __forceinline__ uint2& quad_among(uint4* pieces, uint32_t size, uint32_t slot, uint32_t column) {
  return reinterpret_cast<uint2*>(pieces + slot / 8 * size + column / 8 * 8 + slot % 8)[column / 4 % 2];
}

// A head that a warp reads. Unless kPrepares, it has no norm and no rope, and its size is a multiple of four.
template <uint32_t kChunks, bool kPrepares>
class RowHead {
 public:
  RowHead() = default;

  // May come before ptx::await_earlier_kernels.
  __device__ __forceinline__ RowHead(const HeadSource& source, uint32_t row, uint32_t head)
      : plain_(source.values + size_t{row} * stride_of(source.width) + head * source.size +
               4 * lane_index()) {
#pragma unroll
    for (uint32_t chunk = 0; chunk < kChunks && kPrepares; ++chunk)
      quads_[chunk] = HeadQuad(source, row, head, chunk);
  }

  __device__ __forceinline__ void read(const HeadSource& source, float4 (&values)[kChunks]) {
    if constexpr (kPrepares) {
#pragma unroll
      for (HeadQuad& quad : quads_) quad.read();
      const float gain = head_gain(source, [&](float shrink) {
        float sum = 0;
#pragma unroll
        for (const HeadQuad& quad : quads_) sum = quad.add_squares(sum, shrink);
        return sum;
      });
#pragma unroll
      for (uint32_t chunk = 0; chunk < kChunks; ++chunk) values[chunk] = quads_[chunk].finished(gain);
    } else {
#pragma unroll
      for (uint32_t chunk = 0; chunk < kChunks; ++chunk) {
        const bool exists = chunk * kChunkValues + 4 * lane_index() < source.size;
        values[chunk] = exists ? load<float4>(plain_ + chunk * kChunkValues) : float4{0, 0, 0, 0};
      }
    }
  }

 private:
  const float* plain_ = nullptr;
  HeadQuad quads_[kChunks];
};

// A block's part of the work, as one of its warps sees it. The grid is (rows and their tiles of queries, key
// heads, splits).
template <uint32_t kSize>
class RowBlock {
 public:
  static constexpr uint32_t kSlots = Strip<kSize>::kSlots;
  static constexpr uint32_t kChunks = RowSums<kSize>::kChunks;

  __device__ __forceinline__ explicit RowBlock(const RowArguments& arguments)
      : arguments_(arguments),
        attention_(arguments.attention),
        shared_(*reinterpret_cast<RowShared<kSize>*>(ptx::shared_memory())),
        warp_(ptx::warp_index()) {
    const uint32_t tile_count = parts(attention_.heads_per_key, kRowQueries);
    span_index_ = blockIdx.x / tile_count;
    first_query_ = blockIdx.x % tile_count * kRowQueries;
    query_count_ = at_most(attention_.heads_per_key - first_query_, kRowQueries);
    span_ = span_at(attention_, span_index_);
    seen_ = seen_from(attention_, span_.position);
    strip_count_ = span_.position / kSlots + 1 - seen_.first / kSlots;
    split_count_ = arguments.splits_for(strip_count_);
  }

  __device__ __forceinline__ bool has_work() const { return blockIdx.z < split_count_; }

  // Slots that are not seen are never copied, since a share of zero would not hide a NaN there. They keep
  // these zeros, or values that are seen.
  __device__ __forceinline__ void request_old_slots() {
    if (first_strip() >= strip_count_) return;
    piece_ = piece_at(first_strip());
#pragma unroll 4
    for (uint32_t i = lane_index(); i < Strip<kSize>::kOctets * kSize; i += kLanes)
      strip().keys[i] = strip().values[i] = {0, 0, 0, 0};
    if (span_.first_new != span_.position) ptx::await_earlier_kernels();
    request(attention_.keys, first_strip(), span_.position, strip().keys);
    request(attention_.values, first_strip(), span_.position, strip().values);
  }

  __device__ __forceinline__ void prepare_ending() const {
    const uint32_t first = meeting_index(attention_, span_index_, 0, first_head());
    if (threadIdx.x == 0)
      shared_.ending = {offset_of(attention_, span_.first_row, first_head()), first, query_count_,
                        at_most(parts(strip_count_ - blockIdx.z, split_count_), arguments_.warp_count),
                        split_count_};
    if (warp_ >= query_count_ || split_count_ == 1) return;
    // The weights of a layer have pushed these out of the L2 cache.
    const uint32_t own = first + warp_ * kChunks;
#pragma unroll
    for (uint32_t chunk = 0; chunk < kChunks; ++chunk)
      ptx::prefetch_to_l2(Meeting(attention_, own + chunk).partials + blockIdx.z, sizeof(Partial));
    ptx::prefetch_to_l2(attention_.arrivals + own / 4 * 4, 4 * sizeof(uint32_t));
  }

  // Awaits the inputs, and brings the queries and the newest slot to shared memory.
  template <bool kPrepares>
  __device__ __forceinline__ void receive_inputs() {
    const bool has_key = kPrepares && attention_.sources[1].values != nullptr;
    const bool has_value = kPrepares && attention_.sources[2].values != nullptr;
    const uint32_t item_count = query_count_ + (blockIdx.z == 0 ? has_key + has_value : 0);
    const auto kind_of = [&](uint32_t item) -> uint32_t {
      return !kPrepares || item < query_count_ ? 0 : item == query_count_ && has_key ? 1 : 2;
    };
    const auto head_of = [&](uint32_t item) {
      return RowHead<kChunks, kPrepares>(attention_.sources[kind_of(item)], span_.first_row,
                                         kind_of(item) == 0 ? first_head() + item : blockIdx.y);
    };
    // The first warps have the most to do, so these are dealt from the last.
    uint32_t item = arguments_.warp_count - 1 - warp_;
    RowHead<kChunks, kPrepares> head;
    if (item < item_count) head = head_of(item);
    const uint32_t slot = span_.position % kSlots;
    const uint32_t padded_size = attention_.keys.padded_size();
    const size_t newest = piece_at(0);
    const bool copies = first_strip() == 0 && 8 * lane_index() < padded_size;
    const size_t from = newest + slot / 8 * padded_size + 8 * lane_index() + slot % 8;
    const uint32_t to = slot / 8 * kSize + 8 * lane_index() + slot % 8;
    // The newest strip has been cleared.
    if (kPrepares) {
      __syncthreads();
    } else {
      __syncwarp();
    }
    ptx::await_earlier_kernels();

    if (copies && !has_key) ptx::start_copy(strip().keys + to, pieces_of(attention_.keys) + from);
    if (copies && !has_value) ptx::start_copy(strip().values + to, pieces_of(attention_.values) + from);
#pragma unroll 1
    while (item < item_count) {
      float4 values[kChunks];
      head.read(attention_.sources[kind_of(item)], values);
      if (kind_of(item) == 0) {
        stage_query(values, item);
      } else if (kind_of(item) == 1) {
        store_newest(attention_.keys, values, newest, shared_.strips()->keys);
      } else {
        store_newest(attention_.values, values, newest, shared_.strips()->values);
      }
      item += arguments_.warp_count;
      if (item < item_count) head = head_of(item);
    }
  }

  // Leaves the warp's result in place of its strip.
  __device__ __forceinline__ void attend() {
    const uint4* queries = shared_.queries + RowSums<kSize>::query_piece(query_count_);
    const float* scale = shared_.scales + at_most(lane_index() / 4, query_count_ - 1);
    RowSums<kSize> sums;
    __syncthreads();
#pragma unroll 1
    for (uint32_t index = first_strip(); index < strip_count_; index += stride()) {
      const bool goes_on = index + stride() < strip_count_;
      if (goes_on) piece_ = piece_at(index + stride());
      ptx::await_copies();
      __syncwarp();
      sums.score(queries, strip().keys);
      __syncwarp();
      if (goes_on) request(attention_.keys, index + stride(), seen_.end, strip().keys);
      sums.mix(*scale, attention_.cap, start_of(index), seen_, index == first_strip(), strip().values);
      __syncwarp();
      if (goes_on) request(attention_.values, index + stride(), seen_.end, strip().values);
    }
    if (first_strip() < strip_count_) sums.store(reinterpret_cast<Partial*>(&strip()));
  }

 private:
  __device__ __forceinline__ Strip<kSize>& strip() const { return shared_.strips()[warp_]; }
  __device__ __forceinline__ uint32_t first_strip() const { return warp_ * split_count_ + blockIdx.z; }
  __device__ __forceinline__ uint32_t stride() const { return arguments_.warp_count * split_count_; }
  __device__ __forceinline__ uint32_t start_of(uint32_t index) const {
    return (span_.position / kSlots - index) * kSlots;
  }
  __device__ __forceinline__ size_t piece_at(uint32_t index) const {
    return piece_of(attention_, span_, blockIdx.y, start_of(index));
  }
  __device__ __forceinline__ uint32_t first_head() const {
    return blockIdx.y * attention_.heads_per_key + first_query_;
  }

  // Starts to copy the slots before `end` that are seen of a strip, which lies at `piece_`.
  __device__ __forceinline__ void request(const Cache& cache, uint32_t index, uint32_t end, uint4* to) const {
    const uint32_t lane = ptx::pinned_thread_index() % kLanes;
    const uint4* from = pieces_of(cache) + piece_ + lane;
#pragma unroll
    for (uint32_t octet = 0; octet < Strip<kSize>::kOctets; ++octet, from += cache.padded_size()) {
      const bool is_wanted = Range{seen_.first, end}.has(start_of(index) + 8 * octet + lane % 8);
#pragma unroll
      for (uint32_t i = 0; i < kSize; i += kLanes) {
        if (is_wanted && i < cache.padded_size()) ptx::start_copy(to + octet * kSize + i + lane, from + i);
      }
    }
  }

  // Rounds a query to f16, times its own power of two.
  __device__ __forceinline__ void stage_query(const float4 (&values)[kChunks], uint32_t query) const {
    uint32_t peak_bits = 0;
#pragma unroll
    for (const float4& quad : values) peak_bits = larger(peak_bits, magnitude_bits(quad));
    const float gain = __uint_as_float(gain_bits(ptx::largest_of_warp(peak_bits)));
    if (lane_index() == 0) shared_.scales[query] = attention_.scale * inverse_of_gain(gain);
#pragma unroll
    for (uint32_t chunk = 0; chunk < kChunks; ++chunk) {
      const float4 x = values[chunk];
      if (const uint32_t column = chunk * kChunkValues + 4 * lane_index(); column < kSize) {
        quad_among(shared_.queries, kSize, query, column) = {ptx::round_to_halves(x.x * gain, x.y * gain),
                                                             ptx::round_to_halves(x.z * gain, x.w * gain)};
      }
    }
  }

  // Puts a new key or value in the newest strip, and in the cache, where that starts at `piece`.
  __device__ __forceinline__ void store_newest(const Cache& cache, const float4 (&values)[kChunks],
                                               size_t piece, uint4* strip) const {
    const uint32_t slot = span_.position % kSlots;
#pragma unroll
    for (uint32_t chunk = 0; chunk < kChunks; ++chunk) {
      const uint32_t column = chunk * kChunkValues + 4 * lane_index();
      if (column >= cache.head_size) continue;
      const uint2 halves = stored_halves(cache, values[chunk]);
      quad_among(strip, kSize, slot, column) = halves;
      if (first_query_ == 0) quad_among(pieces_of(cache) + piece, cache.padded_size(), slot, column) = halves;
    }
  }

  const RowArguments& arguments_;
  const Attention& attention_;
  RowShared<kSize>& shared_;
  uint32_t warp_;
  uint32_t span_index_;
  uint32_t first_query_;  // Among those of the key head.
  uint32_t query_count_;
  Span span_;
  Range seen_;
  uint32_t strip_count_;
  uint32_t split_count_;
  size_t piece_ = 0;
};

// For the whole block: joins the results of the warps, and then those of the splits.
template <uint32_t kSize>
__device__ __forceinline__ void finish_row(const RowArguments& arguments) {
  constexpr uint32_t kChunks = RowSums<kSize>::kChunks;
  const Attention& attention = arguments.attention;
  auto& shared = *reinterpret_cast<RowShared<kSize>*>(ptx::shared_memory());
  const RowEnding ending = shared.ending;
  uint32_t query = ptx::warp_index();
  __syncthreads();
#pragma unroll 1
  for (; query < ending.query_count; query += arguments.warp_count) {
    float* result = attention.out + ending.result + query * attention.keys.head_size;
    const auto meeting = [&](uint32_t chunk) {
      return Meeting(attention, ending.meeting + query * kChunks + chunk);
    };
#pragma unroll
    for (uint32_t chunk = 0; chunk < kChunks; ++chunk) {
      const Mix mix =
          Joiner<kJoinBatch, sizeof(Strip<kSize>)>(
              reinterpret_cast<const Partial*>(shared.strips()) + query * kChunks + chunk, ending.busy_warps)
              .joined();
      if (ending.split_count == 1) {
        store_mix(attention, result, chunk, mix);
        continue;
      }
      Partial& own = meeting(chunk).partials[blockIdx.z];
      *reinterpret_cast<float4*>(own.mixes + 4 * lane_index()) = mix.sums;
      if (lane_index() == 0) own.weight = {mix.peak, mix.total};
    }
    if (ending.split_count == 1 || !meeting(0).is_joined_here(ending.split_count)) continue;
#pragma unroll 1
    for (uint32_t chunk = 0; chunk < kChunks; ++chunk)
      store_mix(attention, result, chunk, joined(meeting(chunk).partials, ending.split_count));
  }
}

template <uint32_t kSize, bool kPrepares>
__global__ void __maxnreg__(kCompanionRegisters * 8 / most_strip_warps(kSize))
    row_attention_kernel(const __grid_constant__ RowArguments arguments) {
  ptx::admit_next_kernel();
  RowBlock<kSize> block(arguments);
  if (!block.has_work()) return ptx::await_earlier_kernels();
  block.request_old_slots();
  block.prepare_ending();
  block.template receive_inputs<kPrepares>();
  block.attend();
  finish_row<kSize>(arguments);
}

bool needs_preparing(const Attention& attention) {
  const HeadSource* sources = attention.sources;
  return sources[0].norm_scale != nullptr || sources[0].angles != nullptr || sources[0].size % 4 != 0 ||
         sources[1].values != nullptr || sources[2].values != nullptr;
}

}  // namespace

void load_row_attention(const Queue& queue, uint32_t head_size) {
  with_head_size(head_size, [&](auto size) {
    load_attention_kernel(queue, row_attention_kernel<size.value, false>);
    load_attention_kernel(queue, row_attention_kernel<size.value, true>);
  });
}

void attend_rows(Queue& queue, Attention attention, const AttentionLimits& limits) {
  with_head_size(attention.keys.head_size, [&](auto size) {
    using Own = Strip<size.value>;
    static_assert(sizeof(Own) >= kRowQueries * RowSums<size.value>::kChunks * sizeof(Partial));
    const size_t fixed_bytes = sizeof(RowShared<size.value>);
    const uint32_t warps =
        at_most((queue.shared_bytes - fixed_bytes) / sizeof(Own), most_strip_warps(size.value));
    const uint32_t tiles = attention.span_count * parts(attention.heads_per_key, kRowQueries);
    attention.split_count =
        most_splits(attention, limits, tiles * attention.keys.head_count, queue.multiprocessor_count);
    // Reproducible prompts come here row by row, and idle warps would slow them.
    RowArguments arguments = {attention, warps, 2 * warps, limits.is_reproducible ? 1 : kLeastSplits};
    arguments.attention.split_count = arguments.splits_for(parts(limits.depth - 1, Own::kSlots) + 1);
    launch(queue,
           needs_preparing(attention) ? row_attention_kernel<size.value, true>
                                      : row_attention_kernel<size.value, false>,
           dim3(tiles, attention.keys.head_count, arguments.attention.split_count), warps,
           fixed_bytes + warps * sizeof(Own), arguments);
  });
}

}  // namespace aprhost::cuda
