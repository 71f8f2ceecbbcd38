// How a step's attention is cut into work for the threads. No choice made here changes a result, except for
// `is_prompt`, which does not depend on the threads.
#pragma once

#include "plugins/backends/cpu/operations/layer_cache.hpp"

namespace aprhost::cpu {

class AttentionBlocks {
 public:
  struct Range {
    size_t size() const { return end - begin; }

    size_t begin;
    size_t end;
  };

  // Rows of one sequence. Its queries for one head of the cache are [row][group].
  struct Block {
    Range rows;
    bool is_prompt;
    size_t chunk_positions;
    Range chunks;  // Those that any of its rows sees.
    // Whether its chunks go to different threads, which leave their partials in shared scratch.
    bool is_split;
    size_t first_split_row;  // Among the rows of such blocks.
  };

  AttentionBlocks(const sdk::Node& node, const LayerCache& cache, Context& context);

  // For the rows in flight.
  void cut();

  const std::vector<Block>& blocks() const { return blocks_; }
  size_t split_row_count() const { return split_row_count_; }
  // How many chunks of each split block the scratch holds at once, besides what has been merged.
  size_t wave_chunks() const { return split_room_ / std::max<size_t>(split_row_count_, 1) - 1; }
  size_t split_bytes() const { return split_room_ * row_bytes(); }
  size_t most_queries() const { return std::max(most_rows(false), most_rows(has_prompts_)) * group; }

  // The positions that a row sees.
  Range sight(size_t row) const {
    const size_t end = context_.rows.positions[row] + size_t{1};
    return {end - std::min(end, window_), end};
  }
  Range chunks_of(Range rows, size_t chunk_positions) const {
    return {sight(rows.begin).begin / chunk_positions, divide_up(sight(rows.end - 1).end, chunk_positions)};
  }

  const size_t group;   // The query heads that share a head of the cache.
  const size_t stride;  // See Chunk.

 private:
  struct Choice {
    size_t rows;
    bool is_split;
  };

  // Of the partials of one row and one chunk.
  size_t row_bytes() const { return head_count_ * group * stride * sizeof(float); }
  size_t most_rows(bool is_prompt) const;
  Block whole(size_t first_row) const;
  Choice choose(const Block& sequence, double thread_count) const;

  const Context& context_;
  size_t head_count_;
  size_t window_;
  bool has_prompts_;
  size_t plain_chunk_positions_;
  size_t split_room_;  // In rows times chunks.
  size_t split_row_count_ = 0;
  std::vector<Block> sequences_;
  std::vector<Block> blocks_;
};

}  // namespace aprhost::cpu
