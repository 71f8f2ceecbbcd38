// A stage of the plan, made ready for the device: it has its weights and pipelines, and can record itself.
#pragma once

#include <algorithm>
#include <bit>
#include <functional>
#include <map>
#include <tuple>

#include "plugins/backends/shared/plan.hpp"
#include "plugins/backends/vulkan/batch.hpp"
#include "plugins/backends/vulkan/cache.hpp"
#include "plugins/backends/vulkan/weights.hpp"

namespace aprhost::vulkan {

using backends::kNoValue;
using backends::Stage;
using backends::ValueId;

// One run through some stages, as it is being recorded.
struct Pass {
  Commands& commands;
  const Adapter& adapter;
  const RowSet& rows;
  uint32_t context_pages;
  Region batch;
  std::vector<Value> values;  // By ValueId.

  // The most rows of `row_bytes` that one dispatch can take.
  uint32_t window_rows(uint64_t row_bytes) const {
    return std::clamp<uint64_t>(adapter.range_bytes / row_bytes, 1,
                                adapter.properties.limits.maxComputeWorkGroupCount[0]);
  }

  // Calls body(first, count) for windows of the rows, where the widest value has rows of `row_bytes`.
  template <class Body>
  void each_window(uint64_t row_bytes, Body body) const {
    const uint32_t most = window_rows(row_bytes);
    for (uint64_t first = 0; first < rows.count; first += most) {
      body(static_cast<uint32_t>(first), static_cast<uint32_t>(std::min<uint64_t>(most, rows.count - first)));
    }
  }

  // The same for rows that each take `row_flops`, in windows that fit a submission. A tile of `tile_rows`
  // takes as long however few it has.
  template <class Body>
  void each_window(uint64_t row_bytes, uint64_t row_flops, uint32_t tile_rows, Body body) const {
    const uint32_t most = std::min(window_rows(row_bytes), std::max(submission_rows(row_flops), tile_rows));
    for (uint32_t first = 0; first < rows.count; first += most) {
      const uint32_t count = std::min(most, rows.count - first);
      commands.spend(round_up(count, tile_rows) * row_flops);
      body(first, count);
    }
  }

  // The most rows of `row_flops` that one submission should take. A power of two, so that they fill tiles.
  uint32_t submission_rows(uint64_t row_flops) const {
    return std::bit_floor(std::clamp<uint64_t>(adapter.submission_flops / (row_flops + 1), 1, INT32_MAX));
  }

  // A binding that the shader does not read still needs a buffer, so `otherwise` stands in for kNoValue.
  Region rows_or(ValueId id, uint32_t first, uint32_t count, const Region& otherwise) const {
    return id == kNoValue ? otherwise : values[id].rows(first, count);
  }

  // Where a row starts in the batch.
  uint32_t row_at(uint32_t row) const { return rows.rows_at + row * kRowWords; }
};

using Operation = std::function<void(const Pass&)>;

// What operations are made from. All that it refers to outlives them.
struct Workshop {
  enum class Scratch {
    kNormed,
    kChosen,
    kEntries,
    kHalves,
    kPartials,
    kRoutes,
    kHidden,
    kResults,
    kGates,
    kConvolved,
    kKeys,
    kFactors
  };

  // A value that an operation has only while it runs.
  Value scratch(Scratch use, uint32_t row_count, uint32_t width) {
    Value& value = scratch_values[{use, row_count, width}];
    if (value.stride == 0) value = arena.reserve_value(row_count, width, "activations");
    return value;
  }

  const sdk::Graph& graph;
  const std::vector<size_t>& widths;  // By ValueId.
  const aprh_limits& limits;
  const Adapter& adapter;
  Arena& arena;
  Weights& weights;
  Pipelines& pipelines;
  const Cache& cache;
  uint32_t tile_rows;  // Of attention.
  std::map<std::tuple<Scratch, uint32_t, uint32_t>, Value> scratch_values;
};

// It reads `host_batch`, so it need not wait for the batch to arrive.
Operation make_lookup(const Stage& stage, const Region& host_batch, Workshop& workshop);
Operation make_norm(const Stage& stage, Workshop& workshop);
Operation make_rope(const Stage& stage, Workshop& workshop);
Operation make_combine(const Stage& stage, Workshop& workshop);
Operation make_multiply(const Stage& stage, Workshop& workshop);
Operation make_dot_products(const backends::Plan& plan, size_t index, Workshop& workshop);
Operation make_dot_experts(const Stage& stage, Workshop& workshop);
Operation make_store(const backends::Plan& plan, size_t index, Workshop& workshop);
Operation make_attend(const backends::Plan& plan, size_t index, Workshop& workshop);
Operation make_experts(const Stage& stage, Workshop& workshop);
Operation make_convolve(const Stage& stage, Workshop& workshop);
Operation make_delta(const Stage& stage, Workshop& workshop);

// Throws kCannotLoad if one of a node's sizes passes its limit.
void require_size(const sdk::Node& node, std::string_view what, uint64_t size, uint64_t limit);

// A norm from one value to another, plus `addend` unless that is kNoValue.
using Normalizer = std::function<void(const Pass&, const Value& x, ValueId addend, const Value& y)>;
Normalizer make_normalizer(const sdk::Node& node, Workshop& workshop);

// The rows in a tile of attention, or zero if it takes none.
uint32_t attention_tile_rows(const aprh_limits& limits, const Adapter& adapter);

}  // namespace aprhost::vulkan
