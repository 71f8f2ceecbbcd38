// Storing keys and values, and attention over them.
#include <algorithm>
#include <cmath>

#include "plugins/backends/cpu/layer_cache.hpp"

namespace aprhost::cpu {
namespace {

// About this many queries read a chunk while it is in the cache.
constexpr size_t kBlockQueries = 48;
// The kernel for prompts converts a chunk first. It takes a sequence that has this many queries for a head of
// the cache, in blocks of up to that many.
constexpr size_t kLeastPromptQueries = 32;
constexpr size_t kMostPromptQueries = 384;
// Up to this many rows are too few to keep the threads busy, so their chunks are shared out too.
constexpr size_t kSplitRows = 16;

// A head is too small a part of its row for the processor to see what comes next.
void prefetch_head(const Buffer& buffer, size_t row, size_t column, size_t size) {
  for (size_t i = 0; i < size; i += kPanelRows) __builtin_prefetch(buffer.row(row) + column + i);
}

class Store : public Operation {
 public:
  Store(const Stage& stage, Context& context)
      : stage_(stage), context_(context), cache_(*stage.node, context) {
    cache_.reserve();
    context.needs.thread_scratch(cache_.scratch_bytes());
  }

  void run() override {
    const size_t row_count = context_.rows.count;
    // Neighbouring positions of a head share cache lines, so they go to one thread.
    const size_t least = row_count >= kPanelRows ? kPanelRows : std::max<size_t>(row_count, 4);
    context_.team->run(cache_.head_count * row_count, {least, 4 * kPanelRows},
                       [&](size_t begin, size_t end, unsigned thread) {
                         for (size_t index = begin; index < end; ++index)
                           store(index % row_count, index / row_count, thread);
                       });
  }

  void read_cache(uint32_t page, size_t token_count, float* out) const override {
    cache_.for_each_head(page, token_count, [&](const LayerCache::Entry& entry) {
      cache_.read(entry, out);
      out += cache_.head_size;
    });
  }

  void write_cache(uint32_t page, size_t token_count, const float* in) override {
    auto* floats = reinterpret_cast<float*>(context_.scratch_of(0));
    cache_.for_each_head(page, token_count, [&](const LayerCache::Entry& entry) {
      std::copy_n(in, cache_.head_size, floats);
      in += cache_.head_size;
      cache_.write(entry, floats);
    });
  }

 private:
  void store(size_t row, size_t head, unsigned thread) const {
    const size_t size = cache_.head_size;
    auto* floats = reinterpret_cast<float*>(context_.scratch_of(thread));
    const size_t position = context_.rows.positions[row];
    std::byte* keys = cache_.keys(row, position, head);
    for (const bool is_value : {false, true}) {
      const Buffer& input = context_.values[stage_.inputs[is_value ? 2 : 0]];
      if (row + 2 < context_.rows.count) prefetch_head(input, row + 2, head * size, size);
      rotate(input.row(row) + head * size, angles_of(context_, is_value ? kNoValue : stage_.inputs[1], row),
             size, 1, floats);
      cache_.write({keys, position % kPagePositions, is_value}, floats);
    }
  }

  const Stage& stage_;
  const Context& context_;
  LayerCache cache_;
};

class Attend : public Operation {
 public:
  Attend(const Stage& stage, Context& context)
      : stage_(stage),
        context_(context),
        cache_(*stage.node, context),
        group_(stage.node->width / cache_.head_size / cache_.head_count),
        block_rows_(std::max<size_t>(kBlockQueries / group_, 1)),
        prompt_rows_(context.kernels.prompt_attend != nullptr && !cache_.is_f32 ? kMostPromptQueries / group_
                                                                                : 0),
        stride_(cache_.padded_size + kPanelRows),
        window_(stage.node->window != 0 ? stage.node->window : SIZE_MAX) {
    blocks_.reserve(context.limits.max_rows);
    context.needs.keep(blocks_);
    const size_t positions = std::min<size_t>(context.limits.max_positions, window_);
    // A window can reach into one more chunk at each end.
    const size_t split_queries =
        (divide_up(positions, kChunkPositions) + 2) * cache_.head_count * kSplitRows * group_;
    context.needs.shared_scratch(std::min(split_queries * stride_ * sizeof(float), kSplitBytes));
    const size_t room_bytes = prompt_rows_ != 0 ? round_up(cache_.head_size, kSliceValues) * kRoomBytes : 0;
    context.needs.thread_scratch(kRoom * array_floats() * sizeof(float) + room_bytes);
  }

  void run() override {
    const size_t chunk_count = find_blocks();
    const size_t task_count = cache_.head_count * blocks_.size();
    const bool splits =
        context_.rows.count <= kSplitRows && chunk_count > 1 &&
        split_offset(chunk_count, 0, 0) * sizeof(float) <= context_.needs.shared_scratch_bytes;
    const auto block_of = [&](size_t task) { return blocks_[task % blocks_.size()]; };
    if (splits) {
      context_.team->run(task_count * chunk_count, {1, 8}, [&](size_t begin, size_t end, unsigned thread) {
        for (size_t index = begin; index < end; ++index) {
          const size_t task = index / chunk_count;
          const size_t head = task / blocks_.size();
          if (index == begin || index % chunk_count == 0) gather(block_of(task), head, thread);
          attend(block_of(task), head, block_of(task).first_chunk + index % chunk_count, thread,
                 split_partials(index % chunk_count, head, block_of(task)));
        }
      });
    }
    context_.team->run(task_count, {}, [&](size_t task, size_t, unsigned thread) {
      finish(block_of(task), task / blocks_.size(), splits, thread);
    });
  }

 private:
  static constexpr size_t kSplitBytes = 64 << 20;

  // Rows of one sequence. Its queries for one head of the cache are [row][group].
  struct Block {
    size_t first_row;
    size_t row_count;
    size_t first_chunk;  // Of those that any of its rows sees.
    size_t chunk_count;
    bool is_prompt;
  };
  struct Range {
    size_t begin;
    size_t end;
  };
  enum Array { kQueries, kPartials, kMerged, kBounds, kRoom };

  size_t array_floats() const { return std::max(block_rows_, prompt_rows_) * group_ * stride_; }
  float* array(Array which, unsigned thread) const {
    return reinterpret_cast<float*>(context_.scratch_of(thread)) + which * array_floats();
  }
  size_t split_offset(size_t chunk, size_t head, size_t row) const {
    return ((chunk * cache_.head_count + head) * context_.rows.count + row) * group_ * stride_;
  }
  float* split_partials(size_t chunk, size_t head, Block block) const {
    return context_.shared_scratch.at<float>(split_offset(chunk, head, block.first_row));
  }
  // The positions that a row sees.
  Range sight(size_t row) const {
    const size_t end = context_.rows.positions[row] + size_t{1};
    return {end - std::min(end, window_), end};
  }
  size_t column(size_t head, size_t query) const {
    return (head * group_ + query % group_) * cache_.head_size;
  }

  // The queries that see a chunk.
  Range queries_of(Block block, size_t chunk) const {
    Range queries = {};
    for (size_t row = block.first_row; row < block.first_row + block.row_count; ++row) {
      if (sight(row).end <= chunk * kChunkPositions) queries.begin += group_;
      if (sight(row).begin < (chunk + 1) * kChunkPositions) queries.end += group_;
    }
    return queries;
  }

  // Returns the chunks of the longest.
  size_t find_blocks() {
    const Rows& rows = context_.rows;
    blocks_.clear();
    // Each thread should get a few blocks. Their size does not change a result.
    const size_t shared_rows =
        round_up(divide_up(rows.count * cache_.head_count, size_t{4} * context_.thread_count), 16);
    for (size_t row = 0, end = 0; row < rows.count;) {
      while (end < rows.count && rows.sequences[end] == rows.sequences[row]) ++end;
      const bool is_prompt =
          prompt_rows_ != 0 && context_.is_prompt(end - row) && (end - row) * group_ >= kLeastPromptQueries;
      const size_t most =
          is_prompt ? std::min(prompt_rows_, std::max(shared_rows, block_rows_)) : block_rows_;
      for (; row < end; row += blocks_.back().row_count) {
        const size_t count = std::min(most, end - row);
        const size_t first_chunk = sight(row).begin / kChunkPositions;
        const size_t end_chunk = divide_up(sight(row + count - 1).end, kChunkPositions);
        blocks_.push_back({row, count, first_chunk, end_chunk - first_chunk, is_prompt});
      }
    }
    return std::ranges::max(blocks_, {}, &Block::chunk_count).chunk_count;
  }

  void prefetch_ahead(const Buffer& buffer, Block block, size_t head, size_t query) const {
    query += 6;
    if (query < block.row_count * group_)
      prefetch_head(buffer, block.first_row + query / group_, column(head, query), cache_.head_size);
  }

  void gather(Block block, size_t head, unsigned thread) const {
    for (size_t query = 0; query < block.row_count * group_; ++query) {
      const size_t row = block.first_row + query / group_;
      prefetch_ahead(context_.values[stage_.inputs[0]], block, head, query);
      rotate(context_.values[stage_.inputs[0]].row(row) + column(head, query),
             angles_of(context_, stage_.inputs[1], row), cache_.head_size, stage_.node->scale,
             array(kQueries, thread) + query * stride_);
    }
  }

  void attend(Block block, size_t head, size_t index, unsigned thread, float* partials) const {
    const auto [first, end] = queries_of(block, index);
    if (first == end) return;
    const size_t start = index * kChunkPositions;
    auto* starts = reinterpret_cast<uint32_t*>(array(kBounds, thread));
    uint32_t* ends = starts + end;
    for (size_t query = first; query < end; ++query) {
      const Range seen = sight(block.first_row + query / group_);
      starts[query] = std::max(seen.begin, start) - start;
      ends[query] = std::min(seen.end - start, kChunkPositions);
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
                   .room = reinterpret_cast<std::byte*>(array(kRoom, thread))};
    const size_t last = context_.rows.positions[block.first_row + block.row_count - 1];
    for (size_t page = 0; page < kChunkPages; ++page) {
      const size_t position = start + page * kPagePositions;
      chunk.pages[page] = cache_.keys(block.first_row, std::min(position, last), head);
      chunk.next_pages[page] = cache_.keys(block.first_row, std::min(position + kChunkPositions, last), head);
    }
    const Kernels& kernels = context_.kernels;
    if (cache_.is_f32) return kernels.attend_f32(chunk);
    (block.is_prompt ? kernels.prompt_attend : kernels.attend)(chunk);
  }

  void merge(const float* __restrict partial, float* __restrict merged) const {
    const size_t peak = stride_ - 2;
    const size_t total = stride_ - 1;
    const bool rises = partial[peak] > merged[peak];
    const float lower = std::exp(-std::abs(partial[peak] - merged[peak]));
    const float old_gain = rises ? lower : 1;
    const float new_gain = rises ? 1 : lower;
    for (size_t i = 0; i < cache_.head_size; ++i) merged[i] = merged[i] * old_gain + partial[i] * new_gain;
    merged[total] = merged[total] * old_gain + partial[total] * new_gain;
    if (rises) merged[peak] = partial[peak];
  }

  // Merges the chunks in order, computing them first unless that was done by all threads together.
  void finish(Block block, size_t head, bool was_split, unsigned thread) const {
    const size_t query_count = block.row_count * group_;
    float* merged = was_split ? split_partials(0, head, block) : array(kMerged, thread);
    if (!was_split) {
      gather(block, head, thread);
      attend(block, head, block.first_chunk, thread, merged);
    }
    for (size_t i = 1, begun = queries_of(block, block.first_chunk).end; i < block.chunk_count; ++i) {
      float* partials = was_split ? split_partials(i, head, block) : array(kPartials, thread);
      if (!was_split) attend(block, head, block.first_chunk + i, thread, partials);
      const Range queries = queries_of(block, block.first_chunk + i);
      for (size_t query = queries.begin; query < begun; ++query)
        merge(partials + query * stride_, merged + query * stride_);
      // For these it is the first chunk.
      std::copy(partials + begun * stride_, partials + queries.end * stride_, merged + begun * stride_);
      begun = queries.end;
    }
    for (size_t query = 0; query < query_count; ++query, merged += stride_) {
      float* out =
          context_.values[stage_.outputs[0]].row(block.first_row + query / group_) + column(head, query);
      prefetch_ahead(context_.values[stage_.outputs[0]], block, head, query);
      rotate(merged, {}, cache_.head_size, 1 / merged[stride_ - 1], out);
    }
  }

  const Stage& stage_;
  const Context& context_;
  LayerCache cache_;
  size_t group_;  // The query heads that share a head of the cache.
  size_t block_rows_;
  size_t prompt_rows_;  // The most in a block for the kernel of prompts. Zero if that is not used.
  size_t stride_;       // See Chunk.
  size_t window_;
  std::vector<Block> blocks_;
};

}  // namespace

std::unique_ptr<Operation> make_store(const Stage& stage, Context& context) {
  return std::make_unique<Store>(stage, context);
}

std::unique_ptr<Operation> make_attend(const Stage& stage, Context& context) {
  return std::make_unique<Attend>(stage, context);
}

}  // namespace aprhost::cpu
