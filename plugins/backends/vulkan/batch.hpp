// A step as the device sees it. What the commands depend on is its Shape; all the rest is data, which one
// copy brings to the device: for each row its token, its position, the start of its page table, its
// sequence's start state, its end state and its index in its run; the first row of each tile and of each run;
// and for each sequence its pages, then its window pages, each with room for the shape's `context_pages`.
#pragma once

#include <array>

#include "plugins/backends/vulkan/commands.hpp"

namespace aprhost::vulkan {

constexpr uint32_t kRowWords = 6;
// Where a sequence's rows take several dispatches, its state passes between them through these slots in turn.
constexpr uint32_t kSpareStates = 2;
// Up to here, the kernels for few rows read the weights less often than tiles would waste work.
constexpr uint32_t kMostUntiledRows = 16;

// The rows that pass through a run of stages.
struct RowSet {
  uint32_t count = 0;
  uint32_t rows_at = 0;  // In words of the batch.
  uint32_t tiles_at = 0;
  // A tile is adjacent rows of one sequence, which attention takes together. Each one's first row, and then
  // `count`. Empty if the rows go one by one.
  std::vector<uint32_t> tiles;
  uint32_t tables_at = 0;  // Of the first sequence.
  uint32_t table_words = 0;
  bool are_apart = false;  // No two rows are of one sequence.
  // A run is all the rows of one sequence. Each one's first row lies there, and then `count`. Only with
  // states.
  uint32_t runs_at = 0;
  uint32_t run_count = 0;
  uint32_t longest_run = 0;

  bool operator==(const RowSet&) const = default;
};

struct Shape {
  RowSet all;
  RowSet wanted;                      // Those with logits.
  std::vector<uint32_t> output_rows;  // Empty if they are all rows.
  uint32_t context_pages = 0;         // At least those of the longest sequence.
  uint32_t top_count = 0;

  bool operator==(const Shape&) const = default;
};

class BatchBuffer {
 public:
  // `tile_rows` is zero if attention takes no tiles.
  BatchBuffer(const aprh_limits& limits, bool has_windows, uint32_t tile_rows, Arena& device, Arena& host);

  const Region& region() const { return device_; }
  const Region& host_region() const { return host_; }
  // The most rows, and the longest context. No limit of a device depends on both, and both at once would take
  // many commands.
  std::array<Shape, 2> extreme_shapes() const;

  // Describes the batch in host memory.
  Shape write(const aprh_batch& batch);
  // What must then be copied from `host_region` to `region`.
  uint64_t used_bytes(const Shape& shape) const {
    return table_at(limits_.max_sequences, shape.context_pages) * sizeof(uint32_t);
  }

 private:
  uint64_t table_at(uint32_t sequence, uint32_t context_pages) const {
    return tables_at_ + uint64_t{sequence} * table_count_ * context_pages;
  }
  // `picked` is null for all rows.
  RowSet write_rows(const aprh_batch& batch, const uint32_t* picked, uint32_t count, uint32_t at,
                    uint32_t context_pages);
  void write_states(const aprh_batch& batch, RowSet& all);

  aprh_limits limits_;
  uint32_t tile_rows_;
  uint32_t table_pages_;
  uint32_t table_count_;  // Of a sequence.
  uint32_t wanted_at_;
  uint32_t tables_at_;
  Region host_;
  Region device_;
};

}  // namespace aprhost::vulkan
