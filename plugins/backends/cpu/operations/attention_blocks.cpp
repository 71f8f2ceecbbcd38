#include "plugins/backends/cpu/operations/attention_blocks.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace aprhost::cpu {
namespace {

// The most queries that read a chunk while it is in the cache.
constexpr size_t kMostQueries = 192;
constexpr size_t kMostPromptQueries = 384;
// The kernel for prompts converts a chunk first. It takes a sequence that has this many queries for a head of
// the cache.
constexpr size_t kLeastPromptQueries = 32;
// Large heads get shorter chunks, so that a short context or a window still goes to several threads.
constexpr size_t kChunkBytes = 128 << 10;
constexpr size_t kSplitBytesPerThread = 1 << 20;
constexpr size_t kLeastWaveChunks = 3;

// Estimates, in the time that one query spends on one chunk.
constexpr double kReadCost = 8;      // Fetching a chunk from memory.
constexpr double kConvertCost = 25;  // The same, in the kernel for prompts.
constexpr double kMergeLoopCost = 6;
// A split block gathers its queries again and again, and its partials leave the thread's cache.
constexpr double kSplitFactor = 1.08;
// Threads are never equally fast, so a loop ends about this much of an item later than it might.
constexpr double kStragglerItems = 0.25;

}  // namespace

AttentionBlocks::AttentionBlocks(const sdk::Node& node, const LayerCache& cache, Context& context)
    : group(node.width / cache.head_size / cache.head_count),
      stride(cache.padded_size + kPanelRows),
      context_(context),
      head_count_(cache.head_count),
      window_(node.window != 0 ? node.window : SIZE_MAX),
      has_prompts_(context.kernels.prompt_attend != nullptr && !cache.is_f32),
      plain_chunk_positions_(
          std::clamp<size_t>(std::bit_floor(kChunkBytes / cache.scales_at()), 1, kChunkPages) *
          kPagePositions) {
  const size_t max_rows = context.limits.max_rows;
  const size_t positions = std::min<size_t>(context.limits.max_positions, window_) + max_rows;
  // A block's positions can reach into one more chunk at each end.
  const size_t most_chunks = positions / plain_chunk_positions_ + 2;
  const size_t allowed =
      std::max(kSplitBytesPerThread * context.thread_count / row_bytes(), kLeastWaveChunks + 1);
  split_room_ = context.thread_count == 1 ? 0 : std::min(max_rows * (most_chunks + 2), allowed);
  sequences_.reserve(max_rows);
  blocks_.reserve(max_rows);
  context.needs.keep(sequences_, blocks_);
}

size_t AttentionBlocks::most_rows(bool is_prompt) const {
  return std::clamp<size_t>((is_prompt ? kMostPromptQueries : kMostQueries) / group, 1,
                            context_.limits.max_rows);
}

// All the rows of a sequence.
AttentionBlocks::Block AttentionBlocks::whole(size_t first_row) const {
  const Rows& all = context_.rows;
  Range rows = {first_row, first_row};
  while (rows.end < all.count && all.sequences[rows.end] == all.sequences[first_row]) ++rows.end;
  const bool is_prompt =
      has_prompts_ && context_.is_prompt(rows.size()) && rows.size() * group >= kLeastPromptQueries;
  const size_t chunk_positions = is_prompt ? kChunkPositions : plain_chunk_positions_;
  return {rows, is_prompt, chunk_positions, chunks_of(rows, chunk_positions)};
}

// Smaller blocks and split ones keep more threads busy, and make more work. This finds what ends first on the
// sequence's share of the threads.
AttentionBlocks::Choice AttentionBlocks::choose(const Block& sequence, double thread_count) const {
  const size_t row_count = sequence.rows.size();
  const bool may_split = (split_row_count_ + row_count) * (kLeastWaveChunks + 1) <= split_room_;
  const auto rounds = [&](double items) { return std::ceil(items / thread_count) + kStragglerItems; };
  Choice best = {};
  double best_time = INFINITY;
  const auto consider = [&](Choice choice, double time) {
    if (time >= best_time) return;
    best = choice;
    best_time = time;
  };
  for (size_t count = divide_up(row_count, most_rows(sequence.is_prompt)); count <= row_count;
       count += count / 8 + 1) {
    const size_t rows = divide_up(row_count, count);
    const double tasks = divide_up(row_count, rows) * head_count_;
    const double chunks =
        chunks_of({sequence.rows.end - rows, sequence.rows.end}, sequence.chunk_positions).size();
    const double item = rows * group + (sequence.is_prompt ? kConvertCost : kReadCost);
    consider({rows, false}, rounds(tasks) * chunks * item);
    if (may_split) consider({rows, true}, rounds(tasks * chunks) * item * kSplitFactor + kMergeLoopCost);
  }
  return best;
}

void AttentionBlocks::cut() {
  const auto work_of = [](const Block& block) {
    return static_cast<double>(block.rows.size() * block.chunks.size());
  };
  sequences_.clear();
  double work = 0;
  for (size_t row = 0; row < context_.rows.count; row = sequences_.back().rows.end)
    work += work_of(sequences_.emplace_back(whole(row)));
  blocks_.clear();
  split_row_count_ = 0;
  for (Block block : sequences_) {
    const auto [first_row, end_row] = block.rows;
    const Choice choice = choose(block, context_.thread_count * work_of(block) / work);
    for (size_t row = first_row; row < end_row; row = block.rows.end) {
      block.rows = {row, std::min(row + choice.rows, end_row)};
      block.chunks = chunks_of(block.rows, block.chunk_positions);
      block.is_split = choice.is_split && block.chunks.size() > 1;
      block.first_split_row = split_row_count_;
      if (block.is_split) split_row_count_ += block.rows.size();
      blocks_.push_back(block);
    }
  }
}

}  // namespace aprhost::cpu
