#include "plugins/backends/vulkan/batch.hpp"

#include <algorithm>
#include <bit>

namespace aprhost::vulkan {
namespace {

// Room for rows and for as many tiles and runs.
uint32_t words_for(uint32_t row_count) { return row_count * (kRowWords + 2) + 2; }

}  // namespace

BatchBuffer::BatchBuffer(const aprh_limits& limits, bool has_windows, uint32_t tile_rows, Arena& device,
                         Arena& host)
    : limits_(limits),
      tile_rows_(tile_rows),
      table_pages_(divide_up(limits.max_positions, sdk::kPageTokens)),
      table_count_(has_windows ? 2 : 1),
      wanted_at_(words_for(limits.max_rows)),
      tables_at_(wanted_at_ + words_for(limits.max_outputs)) {
  const uint64_t bytes = table_at(limits.max_sequences, table_pages_) * sizeof(uint32_t);
  host_ = host.reserve(bytes, "the page tables");
  device_ = device.reserve(bytes, "the page tables");
}

std::array<Shape, 2> BatchBuffer::extreme_shapes() const {
  const uint32_t outputs = std::min(limits_.max_outputs, limits_.max_rows);
  return {Shape{.all = {limits_.max_rows}, .wanted = {outputs}, .context_pages = 1},
          Shape{.all = {std::min(limits_.max_rows, 1U)},
                .wanted = {std::min(outputs, 1U)},
                .context_pages = table_pages_}};
}

RowSet BatchBuffer::write_rows(const aprh_batch& batch, const uint32_t* picked, uint32_t count, uint32_t at,
                               uint32_t context_pages) {
  uint32_t* const words = host_.as<uint32_t>();
  RowSet set = {count, at, at + count * kRowWords};
  set.tables_at = tables_at_;
  set.table_words = table_count_ * context_pages;
  const bool may_tile = tile_rows_ != 0 && count > kMostUntiledRows;
  for (uint32_t i = 0, previous = 0; i < count; ++i, at += kRowWords) {
    const uint32_t row = picked != nullptr ? picked[i] : i;
    words[at] = batch.tokens[row];
    words[at + 1] = batch.positions[row];
    words[at + 2] = table_at(batch.sequences[row], context_pages);
    if (may_tile && (i == 0 || i - set.tiles.back() == tile_rows_ || row != previous + 1 ||
                     batch.sequences[row] != batch.sequences[previous])) {
      set.tiles.push_back(i);
    }
    previous = row;
  }
  // Tiles of very few rows do more work than single rows.
  if (set.tiles.size() * 4 > count) set.tiles.clear();
  if (!set.tiles.empty()) set.tiles.push_back(count);
  std::ranges::copy(set.tiles, words + set.tiles_at);
  return set;
}

void BatchBuffer::write_states(const aprh_batch& batch, RowSet& all) {
  uint32_t* const words = host_.as<uint32_t>();
  all.runs_at = all.tiles_at + all.count + 1;
  for (uint32_t row = 0, first = 0; row < batch.row_count; ++row) {
    if (row == 0 || batch.sequences[row] != batch.sequences[row - 1])
      words[all.runs_at + all.run_count++] = first = row;
    uint32_t* const own = words + all.rows_at + row * kRowWords;
    own[3] = batch.positions[first] == 0 ? APRH_NO_STATE : batch.start_states[batch.sequences[row]];
    own[4] = batch.end_states[row];
    own[5] = row - first;
    all.longest_run = std::max(all.longest_run, row - first + 1);
  }
  words[all.runs_at + all.run_count] = all.count;
}

Shape BatchBuffer::write(const aprh_batch& batch) {
  // Rounded up, so that a reply needs new commands only when its length has doubled.
  const uint32_t last = *std::max_element(batch.positions, batch.positions + batch.row_count);
  const uint32_t pages = std::min(std::bit_ceil(last / sdk::kPageTokens + 1), table_pages_);
  for (uint32_t i = 0; i < batch.sequence_count; ++i) {
    const auto copy = [&](const aprh_page_table& table, uint32_t offset) {
      std::copy_n(table.pages, std::min<uint64_t>(table.page_count, pages),
                  host_.as<uint32_t>() + table_at(i, pages) + offset);
    };
    copy(batch.page_tables[i], 0);
    if (batch.window_tables != nullptr) copy(batch.window_tables[i], pages);
  }
  Shape shape = {.all = write_rows(batch, nullptr, batch.row_count, 0, pages),
                 .wanted = write_rows(batch, batch.output_rows, batch.output_count, wanted_at_, pages),
                 .context_pages = pages};
  const uint32_t* const end = batch.sequences + batch.row_count;
  shape.all.are_apart = std::adjacent_find(batch.sequences, end) == end;
  if (batch.end_states != nullptr) write_states(batch, shape.all);
  if (batch.output_count != batch.row_count) {
    shape.output_rows.assign(batch.output_rows, batch.output_rows + batch.output_count);
  }
  return shape;
}

}  // namespace aprhost::vulkan
