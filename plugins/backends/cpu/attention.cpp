// The paged cache of keys and values, and attention over it.
#include <algorithm>
#include <cmath>

#include "aprhost/sdk/half.hpp"
#include "plugins/backends/cpu/operation.hpp"

namespace aprhost::cpu {
namespace {

static_assert(kPagePositions == APRH_PAGE_TOKENS);

// About this many queries read a chunk while it is in the cache.
constexpr size_t kBlockQueries = 48;
// Up to this many rows are too few to keep the threads busy, so their chunks are shared out too.
constexpr size_t kSplitRows = 16;

// One layer's part of every page.
class LayerCache {
 public:
  LayerCache(const sdk::Node& node, const Context& context)
      : head_size(node.head_size),
        padded_size(round_up(head_size, kPanelRows)),
        head_count(context.graph.input_width(node, 1) / head_size),
        context_(context) {}

  size_t halves() const { return head_count * head_halves(); }
  void place(size_t offset) { offset_ = offset; }

  // The keys of the page that holds a position of a row's sequence. The values follow them.
  uint16_t* keys(size_t row, size_t position, size_t head) const {
    const Rows& rows = context_.rows;
    return keys(rows.page_tables[rows.sequences[row]].pages[position / kPagePositions], head);
  }

  // Visits the halves of a page's first positions in the order of the neutral layout.
  template <class Visit>
  void for_each_half(size_t page, size_t token_count, Visit visit) const {
    for (const bool values : {false, true}) {
      for (size_t slot = 0; slot < token_count; ++slot) {
        for (size_t head = 0; head < head_count; ++head) {
          uint16_t* halves = keys(page, head);
          for (size_t i = 0; i < head_size; ++i)
            visit(halves[values ? value_index(slot, i) : key_index(slot, i)]);
        }
      }
    }
  }

  // Where element i of a slot's key or value lies, from the head's keys on.
  size_t key_index(size_t slot, size_t i) const {
    return (slot / kPanelRows * head_size + i) * kPanelRows + slot % kPanelRows;
  }
  size_t value_index(size_t slot, size_t i) const {
    return kPagePositions * head_size + (i / kPanelRows * kPagePositions + slot) * kPanelRows +
           i % kPanelRows;
  }

  const size_t head_size;
  const size_t padded_size;
  const size_t head_count;

 private:
  size_t head_halves() const { return kPagePositions * (head_size + padded_size); }
  uint16_t* keys(size_t page, size_t head) const {
    return context_.cache.at<uint16_t>(page * context_.needs.page_halves + offset_ + head * head_halves());
  }

  const Context& context_;
  size_t offset_ = 0;
};

class Store : public Operation {
 public:
  Store(const Stage& stage, Context& context)
      : stage_(stage), context_(context), cache_(*stage.node, context) {
    cache_.place(context.needs.page_halves);
    context.needs.page_halves += cache_.halves();
    context.needs.thread_scratch_bytes =
        std::max(context.needs.thread_scratch_bytes, cache_.padded_size * (sizeof(float) + sizeof(uint16_t)));
  }

  void run() override {
    const size_t row_count = context_.rows.count;
    // Neighbouring positions of a head share cache lines, so they go to one thread.
    const size_t least = row_count >= kPanelRows ? kPanelRows : std::max<size_t>(row_count, 4);
    context_.pool.run(cache_.head_count * row_count, {least, 4 * kPanelRows},
                      [&](size_t begin, size_t end, unsigned thread) {
                        for (size_t index = begin; index < end; ++index)
                          store(index % row_count, index / row_count, thread);
                      });
  }

  float* read_page(size_t page, size_t token_count, float* out) const override {
    cache_.for_each_half(page, token_count, [&](uint16_t half) { *out++ = sdk::f16_to_float(half); });
    return out;
  }

  const float* write_page(size_t page, size_t token_count, const float* in) override {
    constexpr float kLargestHalf = 65504;
    cache_.for_each_half(page, token_count, [&](uint16_t& half) {
      half = sdk::float_to_f16(std::clamp(*in++, -kLargestHalf, kLargestHalf));
    });
    return in;
  }

 private:
  void store(size_t row, size_t head, unsigned thread) const {
    const size_t size = cache_.head_size;
    auto* floats = reinterpret_cast<float*>(context_.scratch_of(thread));
    auto* halves = reinterpret_cast<uint16_t*>(floats + cache_.padded_size);
    const auto narrow = [&](ValueId value, ValueId angles) {
      rotate(context_.values[value].row(row) + head * size, context_.operand(angles, row).data, size, 1,
             floats);
      std::fill(floats + size, floats + cache_.padded_size, 0);
      context_.kernels.narrow(floats, size, halves);
    };
    const size_t position = context_.rows.positions[row];
    const size_t slot = position % kPagePositions;
    uint16_t* keys = cache_.keys(row, position, head);

    narrow(stage_.inputs[0], stage_.inputs[1]);
    uint16_t* key = keys + cache_.key_index(slot, 0);
    for (size_t i = 0; i < size; ++i) key[i * kPanelRows] = halves[i];

    narrow(stage_.inputs[2], kNoValue);
    uint16_t* value = keys + cache_.value_index(slot, 0);
    for (size_t i = 0; i < size; i += kPanelRows)
      std::copy_n(halves + i, kPanelRows, value + i * kPagePositions);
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
        stride_(cache_.padded_size + kPanelRows) {
    Needs& needs = context.needs;
    cache_.place(needs.page_halves - cache_.halves());
    blocks_.reserve(context.limits.max_rows);
    const size_t positions =
        std::min<size_t>(context.limits.max_positions, context.limits.page_count * kPagePositions);
    const size_t split_queries =
        divide_up(positions, kChunkPositions) * cache_.head_count * kSplitRows * group_;
    needs.shared_scratch_bytes =
        std::max(needs.shared_scratch_bytes, std::min(split_queries * stride_ * sizeof(float), kSplitBytes));
    needs.thread_scratch_bytes = std::max(needs.thread_scratch_bytes, 4 * array_floats() * sizeof(float));
  }

  void run() override {
    const size_t chunk_count = find_blocks();
    const size_t task_count = cache_.head_count * blocks_.size();
    const bool splits =
        context_.rows.count <= kSplitRows && chunk_count > 1 &&
        split_offset(chunk_count, 0, 0) * sizeof(float) <= context_.needs.shared_scratch_bytes;
    const auto block_of = [&](size_t task) { return blocks_[task % blocks_.size()]; };
    if (splits) {
      context_.pool.run(task_count * chunk_count, {1, 8}, [&](size_t begin, size_t end, unsigned thread) {
        for (size_t index = begin; index < end; ++index) {
          const size_t task = index / chunk_count;
          const size_t head = task / blocks_.size();
          if (index == begin || index % chunk_count == 0) gather(block_of(task), head, thread);
          attend(block_of(task), head, index % chunk_count, thread,
                 split_partials(index % chunk_count, head, block_of(task)));
        }
      });
    }
    context_.pool.run(task_count, {}, [&](size_t task, size_t, unsigned thread) {
      finish(block_of(task), task / blocks_.size(), splits, thread);
    });
  }

 private:
  static constexpr size_t kSplitBytes = 64 << 20;

  // Rows of one sequence. Its queries for one head of the cache are [row][group].
  struct Block {
    size_t first_row;
    size_t row_count;
  };
  enum Array { kQueries, kPartials, kMerged, kLengths };

  size_t array_floats() const { return block_rows_ * group_ * stride_; }
  float* array(Array which, unsigned thread) const {
    return reinterpret_cast<float*>(context_.scratch_of(thread)) + which * array_floats();
  }
  size_t split_offset(size_t chunk, size_t head, size_t row) const {
    return ((chunk * cache_.head_count + head) * context_.rows.count + row) * group_ * stride_;
  }
  float* split_partials(size_t chunk, size_t head, Block block) const {
    return context_.shared_scratch.at<float>(split_offset(chunk, head, block.first_row));
  }
  size_t length(Block block, size_t query) const {
    return context_.rows.positions[block.first_row + query / group_] + size_t{1};
  }
  size_t column(size_t head, size_t query) const {
    return (head * group_ + query % group_) * cache_.head_size;
  }

  // The first query that sees a chunk.
  size_t first_query(Block block, size_t chunk) const {
    const uint32_t* positions = context_.rows.positions + block.first_row;
    return (std::lower_bound(positions, positions + block.row_count, chunk * kChunkPositions) - positions) *
           group_;
  }

  // Returns the chunks of the longest.
  size_t find_blocks() {
    const Rows& rows = context_.rows;
    blocks_.clear();
    for (size_t row = 0; row < rows.count; ++row) {
      if (row == 0 || rows.sequences[row] != rows.sequences[row - 1] ||
          blocks_.back().row_count == block_rows_)
        blocks_.push_back({row, 0});
      ++blocks_.back().row_count;
    }
    return *std::max_element(rows.positions, rows.positions + rows.count) / kChunkPositions + 1;
  }

  void gather(Block block, size_t head, unsigned thread) const {
    for (size_t query = 0; query < block.row_count * group_; ++query) {
      const size_t row = block.first_row + query / group_;
      rotate(context_.values[stage_.inputs[0]].row(row) + column(head, query),
             context_.operand(stage_.inputs[1], row).data, cache_.head_size, stage_.node->scale,
             array(kQueries, thread) + query * stride_);
    }
  }

  void attend(Block block, size_t head, size_t index, unsigned thread, float* partials) const {
    const size_t first = first_query(block, index);
    const size_t end = block.row_count * group_;
    if (first == end) return;
    const size_t start = index * kChunkPositions;
    auto* lengths = reinterpret_cast<uint32_t*>(array(kLengths, thread));
    for (size_t query = first; query < end; ++query)
      lengths[query] = std::min(length(block, query) - start, kChunkPositions);
    Chunk chunk = {.queries = array(kQueries, thread) + first * stride_,
                   .lengths = lengths + first,
                   .query_count = end - first,
                   .head_size = cache_.head_size,
                   .stride = stride_,
                   .partials = partials + first * stride_};
    const size_t last = length(block, end - 1) - 1;
    for (size_t page = 0; page < kChunkPages; ++page) {
      const size_t position = start + page * kPagePositions;
      chunk.pages[page] = cache_.keys(block.first_row, std::min(position, last), head);
      chunk.next_pages[page] = cache_.keys(block.first_row, std::min(position + kChunkPositions, last), head);
    }
    context_.kernels.attend(chunk);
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
      attend(block, head, 0, thread, merged);
    }
    for (size_t chunk = 1; chunk * kChunkPositions < length(block, query_count - 1); ++chunk) {
      float* partials = was_split ? split_partials(chunk, head, block) : array(kPartials, thread);
      if (!was_split) attend(block, head, chunk, thread, partials);
      for (size_t query = first_query(block, chunk); query < query_count; ++query)
        merge(partials + query * stride_, merged + query * stride_);
    }
    for (size_t query = 0; query < query_count; ++query, merged += stride_) {
      float* out =
          context_.values[stage_.outputs[0]].row(block.first_row + query / group_) + column(head, query);
      rotate(merged, nullptr, cache_.head_size, 1 / merged[stride_ - 1], out);
    }
  }

  const Stage& stage_;
  const Context& context_;
  LayerCache cache_;
  size_t group_;  // The query heads that share a head of the cache.
  size_t block_rows_;
  size_t stride_;  // See Chunk.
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
