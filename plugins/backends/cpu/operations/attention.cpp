// Attention over the cache. A query's chunks are merged in order, so it has the same result whether they go
// to one thread or to many.
#include <algorithm>
#include <optional>

#include "plugins/backends/cpu/operations/attention_blocks.hpp"
#include "plugins/backends/cpu/operations/heads.hpp"

namespace aprhost::cpu {
namespace {

// About this many merges of one query are worth a trip to another thread.
constexpr size_t kLeastMerges = 32;

class Attend : public Operation {
 public:
  Attend(const Stage& stage, const Stage* store, Context& context)
      : stage_(stage),
        context_(context),
        cache_(*stage.node, context),
        queries_{stage.inputs[0], stage.inputs[1], stage.head_norms[0], cache_.head_size},
        cut_(*stage.node, cache_, context),
        group_(cut_.group),
        stride_(cut_.stride),
        array_floats_(cut_.most_queries() * stride_) {
    if (store != nullptr) store_.emplace(*store, context);
    first_items_.reserve(context.limits.max_rows + 1);
    split_rows_.reserve(context.limits.max_rows);
    context.needs.keep(first_items_, split_rows_);
    context.needs.shared_scratch(cut_.split_bytes());
    const size_t room_bytes = context.kernels.prompt_attend != nullptr && !cache_.is_f32
                                  ? round_up(cache_.head_size, kSliceValues) * kRoomBytes
                                  : 0;
    context.needs.thread_scratch(room_offset() + std::max(room_bytes, store_ ? store_->scratch_bytes() : 0));
  }

  // A *wave* is as many chunks of each split block as the scratch holds. The first has the other blocks too.
  void run() override {
    cut_.cut();
    split_rows_.clear();
    size_t most_chunks = 0;
    for (const Block& block : cut_.blocks()) {
      if (!block.is_split) continue;
      most_chunks = std::max(most_chunks, block.chunks.size());
      split_rows_.insert(split_rows_.end(), block.rows.size(), &block);
    }
    if (most_chunks == 0) return attend_all({0, 1});
    const size_t wave_chunks = divide_up(most_chunks, divide_up(most_chunks, cut_.wave_chunks()));
    for (size_t first = 0; first < most_chunks; first += wave_chunks) {
      attend_all({first, first + wave_chunks});
      merge_all({first, first + wave_chunks});
    }
  }

 private:
  using Block = AttentionBlocks::Block;
  using Range = AttentionBlocks::Range;
  // A thread's scratch holds these arrays, the bounds of the queries, and room for the kernel or for a store.
  enum Array { kQueries, kPartials, kMerged, kBounds };

  float* array(Array which, unsigned thread) const {
    return reinterpret_cast<float*>(context_.scratch_of(thread)) + which * array_floats_;
  }
  size_t room_offset() const {
    return kBounds * array_floats_ * sizeof(float) +
           round_up(2 * cut_.most_queries() * sizeof(uint32_t), kLineBytes);
  }
  std::byte* room(unsigned thread) const { return context_.scratch_of(thread) + room_offset(); }
  // Slot 0 has what has been merged, and the chunks of a wave follow.
  float* split_partials(size_t slot, size_t head, size_t split_row) const {
    return context_.shared_scratch.at<float>(
        ((slot * cache_.head_count + head) * split_rows_.size() + split_row) * group_ * stride_);
  }
  size_t query_head(size_t head, size_t query) const { return head * group_ + query % group_; }

  // The queries that see a chunk.
  Range queries_of(const Block& block, size_t chunk) const {
    Range queries = {};
    for (size_t row = block.rows.begin; row < block.rows.end; ++row) {
      if (cut_.sight(row).end <= chunk * block.chunk_positions) queries.begin += group_;
      if (cut_.sight(row).begin < (chunk + 1) * block.chunk_positions) queries.end += group_;
    }
    return queries;
  }

  // An item is one head of a block, or of a split block's chunk.
  void attend_all(Range wave) {
    const std::vector<Block>& blocks = cut_.blocks();
    first_items_.assign(1, 0);
    for (const Block& block : blocks) {
      const size_t end = std::min(wave.end, block.is_split ? block.chunks.size() : 1);
      first_items_.push_back(first_items_.back() + end - std::min(end, wave.begin));
    }
    const size_t head_items = first_items_.back();
    const size_t item_count = cache_.head_count * head_items;
    context_.scratch_tags.clear();
    context_.team->run(item_count, {}, [&](size_t index, size_t, unsigned thread) {
      const size_t head = index / head_items;
      const size_t which =
          std::ranges::upper_bound(first_items_, index % head_items) - first_items_.begin() - 1;
      const Block& block = blocks[which];
      const size_t slot = index % head_items - first_items_[which];
      if (context_.scratch_tags.replace(thread, head * blocks.size() + which)) {
        prefetch_keys(block, head, block.chunks.begin + wave.begin + slot);
        gather(block, head, thread);
      }
      if (!block.is_split) return attend_whole(block, head, thread);
      attend(block, head, block.chunks.begin + wave.begin + slot, item_count > context_.thread_count, thread,
             split_partials(slot + 1, head, block.first_split_row));
    });
  }

  // An item is one query.
  void merge_all(Range wave) const {
    const size_t head_queries = split_rows_.size() * group_;
    const Grain grain = {divide_up(kLeastMerges, wave.size()), 16 * kLeastMerges};
    context_.team->run(cache_.head_count * head_queries, grain, [&](size_t begin, size_t end, unsigned) {
      for (size_t index = begin; index < end; ++index)
        merge(wave, index / head_queries, index % head_queries);
    });
  }

  void merge(Range wave, size_t head, size_t split_query) const {
    const size_t split_row = split_query / group_;
    const Block& block = *split_rows_[split_row];
    const size_t row = block.rows.begin + split_row - block.first_split_row;
    const auto partial = [&](size_t slot) { return split_partials(slot, head, 0) + split_query * stride_; };
    const Range seen = cut_.chunks_of({row, row + 1}, block.chunk_positions);
    const size_t first = block.chunks.begin + wave.begin;
    const size_t end = std::min(seen.end, first + wave.size());
    for (size_t chunk = std::max(seen.begin, first); chunk < end; ++chunk) {
      if (chunk == seen.begin) {
        std::copy_n(partial(chunk - first + 1), stride_, partial(0));
      } else {
        context_.kernels.merge(partial(chunk - first + 1), 1, stride_, partial(0));
      }
      if (chunk + 1 == seen.end) write(partial(0), row, query_head(head, split_query));
    }
  }

  void attend_whole(const Block& block, size_t head, unsigned thread) const {
    float* merged = array(kMerged, thread);
    float* partials = array(kPartials, thread);
    size_t begun = attend(block, head, block.chunks.begin, true, thread, merged).end;
    for (size_t chunk = block.chunks.begin + 1; chunk < block.chunks.end; ++chunk) {
      const Range queries = attend(block, head, chunk, true, thread, partials);
      const size_t start = queries.begin * stride_;
      context_.kernels.merge(partials + start, begun - queries.begin, stride_, merged + start);
      // For these it is the first chunk.
      std::copy(partials + begun * stride_, partials + queries.end * stride_, merged + begun * stride_);
      begun = queries.end;
    }
    for (size_t query = 0; query < begun; ++query) {
      prefetch_ahead(stage_.outputs[0], block, head, query);
      write(merged + query * stride_, block.rows.begin + query / group_, query_head(head, query));
    }
  }

  void write(const float* merged, size_t row, size_t query_head) const {
    float* out = context_.values[stage_.outputs[0]].row(row) + query_head * cache_.head_size;
    rotate(merged, {}, cache_.head_size, 1 / merged[stride_ - 1], out);
  }

  void prefetch_ahead(ValueId value, const Block& block, size_t head, size_t query) const {
    query += 6;
    if (query >= block.rows.size() * group_) return;
    prefetch_head(context_.values[value], block.rows.begin + query / group_,
                  query_head(head, query) * cache_.head_size, cache_.head_size);
  }

  // The kernels prefetch all but the first keys that a thread reads.
  void prefetch_keys(const Block& block, size_t head, size_t chunk) const {
    const size_t position = chunk * block.chunk_positions;
    const size_t count = std::min(cut_.sight(block.rows.end - 1).end - position, kPagePositions);
    prefetch(cache_.keys(block.rows.begin, position, head),
             cache_.scales_at() / 2 / kPagePositions * round_up(count, kPanelRows));
  }

  void gather(const Block& block, size_t head, unsigned thread) const {
    for (size_t query = 0; query < block.rows.size() * group_; ++query) {
      prefetch_ahead(queries_.value, block, head, query);
      queries_.read(context_, block.rows.begin + query / group_, query_head(head, query), stage_.node->scale,
                    array(kPartials, thread), array(kQueries, thread) + query * stride_);
    }
  }

  // Returns the queries that see the chunk. `goes_on` if the thread is likely to take the next one too.
  Range attend(const Block& block, size_t head, size_t index, bool goes_on, unsigned thread,
               float* partials) const {
    const size_t row = block.rows.begin;
    // No other item reads this position: the row is its sequence's only one.
    if (context_.stores_late && store_ && index + 1 == block.chunks.end) {
      for (const bool is_value : {false, true})
        store_->store(row, head, is_value, reinterpret_cast<float*>(room(thread)));
    }
    const auto [first, end] = queries_of(block, index);
    const size_t start = index * block.chunk_positions;
    auto* starts = reinterpret_cast<uint32_t*>(array(kBounds, thread));
    uint32_t* ends = starts + end;
    for (size_t query = first; query < end; ++query) {
      const Range seen = cut_.sight(row + query / group_);
      starts[query] = std::max(seen.begin, start) - start;
      ends[query] = std::min(seen.end - start, block.chunk_positions);
    }
    Chunk chunk = {.queries = array(kQueries, thread) + first * stride_,
                   .starts = starts + first,
                   .ends = ends + first,
                   .query_count = end - first,
                   .head_size = cache_.head_size,
                   .stride = stride_,
                   .cap = stage_.node->cap,
                   .scales_at = cache_.has_scales() ? cache_.scales_at() : 0,
                   .partials = partials + first * stride_,
                   .room = room(thread)};
    const size_t last = context_.rows.positions[block.rows.end - 1];
    const size_t ahead = goes_on ? block.chunk_positions : 0;
    for (size_t page = 0; page < kChunkPages; ++page) {
      const size_t position = start + page * kPagePositions;
      chunk.pages[page] = cache_.keys(row, std::min(position, last), head);
      chunk.next_pages[page] = cache_.keys(row, std::min(position + ahead, last), head);
    }
    const Kernels& kernels = context_.kernels;
    const auto plain = cache_.is_f32 ? kernels.attend_f32 : kernels.attend;
    (block.is_prompt ? kernels.prompt_attend : plain)(chunk);
    return {first, end};
  }

  const Stage& stage_;
  const Context& context_;
  LayerCache cache_;
  Heads queries_;
  std::optional<HeadStore> store_;  // Unless the node reads another's cache.
  AttentionBlocks cut_;
  size_t group_;
  size_t stride_;
  size_t array_floats_;
  std::vector<size_t> first_items_;       // Of each block within a head's, and then the end.
  std::vector<const Block*> split_rows_;  // The block of each.
};

}  // namespace

std::unique_ptr<Operation> make_attend(const Stage& stage, const Stage* store, Context& context) {
  return std::make_unique<Attend>(stage, store, context);
}

}  // namespace aprhost::cpu
