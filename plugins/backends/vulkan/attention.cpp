// Attention: a store into the cache, then one workgroup for each group of queries and split of the context.
#include <bit>
#include <numeric>

#include "plugins/backends/vulkan/operation.hpp"

namespace aprhost::vulkan {
namespace {

using sdk::kPageTokens;

// Single rows are too few to fill a GPU, so their context is cut into up to this many splits.
constexpr uint32_t kRowSplits = 32;
// Longer splits would approach the number of rounds after which lavapipe ends a loop.
constexpr uint32_t kMostSplitPages = 32;
constexpr uint32_t kReproducibleSplitPages = 4;
constexpr uint32_t kMostHeadSize = 1024;
constexpr uint64_t kMostScratchBytes = uint64_t{64} << 20;

// How store.comp and attend.comp read their heads and find their pages.
struct HeadArguments {
  uint32_t rows_at, stride, head_size, angles_stride, pair_count, bank_pages, table_offset, has_norm;
  float epsilon;
};
struct StoreArguments {
  HeadArguments heads;
  uint32_t has_value_norm;
  float value_epsilon;
};
struct AttendArguments {
  HeadArguments heads;
  uint32_t tiles_at, key_head_count, group_heads, split_pages, is_partial;
  float scale;
  uint32_t window;
  float cap;
};
struct MergeArguments {
  uint32_t rows_at, stride, head_size, split_pages, split_count, window;
};

// The most queries, up to `most`, whose shared arrays in attend.comp fit the device.
uint32_t fitting_queries(const sdk::Node& node, uint32_t most, const Adapter& adapter) {
  const uint64_t floats =
      adapter.properties.limits.maxComputeSharedMemorySize / sizeof(float) - 4 * kPageTokens;
  require_size(node, "head size", node.head_size,
               std::min<uint64_t>(kMostHeadSize, (floats / 4 - kPageTokens) / 8 * 8));
  return std::min<uint64_t>(floats / (round_up(node.head_size, 8) + kPageTokens) / 4 * 4, most);
}

uint32_t split_pages_for(uint32_t context_pages, bool is_tiled, bool is_reproducible) {
  if (is_reproducible) return kReproducibleSplitPages;
  return is_tiled ? kMostSplitPages
                  : std::min<uint32_t>(divide_up(context_pages, kRowSplits), kMostSplitPages);
}

uint64_t partial_row_bytes(const sdk::Node& node, uint64_t split_count) {
  return node.width / node.head_size * split_count * (node.head_size + 2) * sizeof(float);
}

// Null if there is no norm.
Region norm_scale(const sdk::Node* norm, Workshop& workshop) {
  return norm != nullptr ? workshop.weights.vectors(&workshop.graph.weight(*norm, 0), nullptr) : Region();
}

// The keys of a kStore or the queries of a kAttend, and the cache.
class Heads {
 public:
  Heads(const Stage& stage, Workshop& workshop)
      : stage_(stage),
        cache_(workshop.cache),
        layer_(cache_.layer(*stage.node)),
        norm_scale_(norm_scale(stage.head_norms[0], workshop)),
        pair_count_(stage.inputs[1] != kNoValue ? workshop.widths[stage.inputs[1]] / 2 : 0) {}

  // Those of shaders/turn.glsl, the batch, and the banks.
  std::vector<Binding> bindings(const Pass& pass, uint32_t first, uint32_t count) const {
    const Region x = pass.values[stage_.inputs[0]].rows(first, count);
    std::vector<Binding> bindings = {{0, x},
                                     {2, pass.rows_or(stage_.inputs[1], first, count, x)},
                                     {3, pass.batch},
                                     {4, stage_.head_norms[0] != nullptr ? norm_scale_ : x}};
    cache_.bind(layer_, stage_.kind == Stage::Kind::kStore, bindings);
    return bindings;
  }

  HeadArguments arguments(const Pass& pass, uint32_t first) const {
    const sdk::Node* norm = stage_.head_norms[0];
    return {.rows_at = pass.row_at(first),
            .stride = pass.values[stage_.inputs[0]].stride,
            .head_size = layer_.head_size,
            .angles_stride = static_cast<uint32_t>(stride_of(2 * pair_count_)),
            .pair_count = pair_count_,
            .bank_pages = layer_.bank_places,
            .table_offset = stage_.node->window != 0 ? pass.context_pages : 0,
            .has_norm = norm != nullptr,
            .epsilon = norm != nullptr ? norm->epsilon : 0};
  }

 private:
  const Stage& stage_;
  const Cache& cache_;
  const Cache::Layer& layer_;
  Region norm_scale_;
  uint32_t pair_count_;
};

class Attend {
 public:
  Attend(const Stage& stage, Workshop& workshop)
      : stage_(stage),
        node_(*stage.node),
        layer_(workshop.cache.layer(node_)),
        heads_(stage, workshop),
        group_heads_(node_.width / node_.head_size / layer_.head_count),
        row_heads_(fitting_queries(node_, group_heads_ > 4 ? 8 : 4, workshop.adapter)),
        tile_rows_(workshop.tile_rows),
        is_reproducible_(workshop.limits.reproducible),
        partials_(workshop.partials),
        merge_(workshop.pipelines.request(Shader::kMerge)) {
    const auto request = [&](uint32_t rows, uint32_t heads) {
      const uint32_t head = layer_.padded_head();
      const uint32_t per_word = layer_.elements_per_word();
      const uint32_t loads = rows == 1 ? 4 : 2;
      const uint32_t value_loads = std::bit_floor(std::clamp(256 * per_word * loads / head, 1U, 4 * loads));
      return workshop.pipelines.request(Shader::kAttend, {workshop.cache.bank_count(), head, per_word, rows,
                                                          heads, std::gcd(head / 8, loads), value_loads});
    };
    for_rows_ = request(1, row_heads_);
    if (tile_rows_ != 0) for_tiles_ = request(tile_rows_, 1);
  }

  void operator()(const Pass& pass) const {
    const std::vector<uint32_t>& tiles = pass.rows.tiles;
    if (const Splits splits = splits_for(pass, !tiles.empty());
        !tiles.empty() && splits.window_rows >= tile_rows_) {
      for (uint32_t tile = 0; tile + 1 < tiles.size();) {
        const uint32_t end =
            std::ranges::upper_bound(tiles, uint64_t{tiles[tile]} + splits.window_rows) - tiles.begin() - 1;
        record(pass, splits, tiles[tile], tiles[end] - tiles[tile], tile, end - tile);
        tile = end;
      }
      return;
    }
    const Splits splits = splits_for(pass, false);
    for (uint64_t first = 0; first < pass.rows.count; first += splits.window_rows) {
      record(pass, splits, first, std::min<uint64_t>(splits.window_rows, pass.rows.count - first), 0, 0);
    }
  }

 private:
  struct Splits {
    uint32_t pages;
    uint32_t count;
    bool is_partial;  // They go through `partials_` and are merged.
    uint32_t window_rows;
  };

  Splits splits_for(const Pass& pass, bool is_tiled) const {
    // The most pages that one workgroup's rows see.
    uint64_t seen = pass.context_pages;
    if (node_.window != 0) {
      seen = std::min(seen,
                      divide_up(uint64_t{node_.window} + (is_tiled ? tile_rows_ : 1) - 2, kPageTokens) + 1);
    }
    Splits splits = {split_pages_for(seen, is_tiled, is_reproducible_)};
    if (seen <= splits.pages && !is_reproducible_) splits.pages = pass.context_pages;
    // Splits start at multiples of their length, and a window need not.
    splits.count =
        std::min(divide_up(pass.context_pages, splits.pages), divide_up(seen - 1, splits.pages) + 1);
    splits.is_partial = splits.count > 1 || is_reproducible_;
    splits.window_rows = pass.window_rows(stride_of(node_.width) * sizeof(float));
    if (splits.is_partial) {
      splits.window_rows =
          std::min<uint64_t>(splits.window_rows, partials_.bytes / partial_row_bytes(node_, splits.count));
    }
    return splits;
  }

  // With no tiles, the rows go one by one.
  void record(const Pass& pass, const Splits& splits, uint32_t first, uint32_t count, uint32_t first_tile,
              uint32_t tile_count) const {
    const Value& y = pass.values[stage_.outputs[0]];
    const Region partials = partials_.part(0, count * partial_row_bytes(node_, splits.count));
    std::vector<Binding> bindings = heads_.bindings(pass, first, count);
    bindings.push_back({1, splits.is_partial ? partials : y.rows(first, count), kWritten});
    const bool is_tiled = tile_count != 0;
    pass.commands.dispatch(
        is_tiled ? for_tiles_ : for_rows_, bindings,
        AttendArguments{heads_.arguments(pass, first), pass.rows.tiles_at + first_tile, layer_.head_count,
                        group_heads_, splits.pages, splits.is_partial, node_.scale, node_.window, node_.cap},
        {is_tiled ? tile_count : count,
         layer_.head_count * divide_up(group_heads_, is_tiled ? 1 : row_heads_), splits.count});
    if (!splits.is_partial) return;
    pass.commands.dispatch(merge_, {{0, partials}, {1, y.rows(first, count), kWritten}, {3, pass.batch}},
                           MergeArguments{pass.row_at(first), y.stride, node_.head_size, splits.pages,
                                          splits.count, node_.window},
                           {count, node_.width / node_.head_size, 1});
  }

  const Stage& stage_;
  const sdk::Node& node_;
  const Cache::Layer& layer_;
  Heads heads_;
  uint32_t group_heads_;  // Heads that share their keys.
  uint32_t row_heads_;    // Those of them that a workgroup takes for a single row.
  uint32_t tile_rows_;
  bool is_reproducible_;
  Region partials_;
  const Pipeline* merge_;
  const Pipeline* for_rows_ = nullptr;
  const Pipeline* for_tiles_ = nullptr;
};

}  // namespace

uint32_t attention_tile_rows(const sdk::Graph& graph, const aprh_limits& limits, const Adapter& adapter) {
  if (limits.reproducible || limits.max_rows <= kMostUntiledRows) return 0;
  uint32_t rows = 16;
  for (const sdk::Node& node : graph.nodes) {
    if (node.op == sdk::Op::kAttention) rows = fitting_queries(node, rows, adapter);
  }
  return rows;
}

uint64_t attention_scratch_bytes(const sdk::Graph& graph, const aprh_limits& limits, const Adapter& adapter) {
  const uint64_t pages = divide_up(limits.max_positions, kPageTokens);
  const uint64_t splits = limits.reproducible ? divide_up(pages, kReproducibleSplitPages)
                                              : std::max(std::min<uint64_t>(pages, kRowSplits + 1),
                                                         divide_up(pages, kMostSplitPages));
  uint64_t row_bytes = 0;
  for (const sdk::Node& node : graph.nodes) {
    if (node.op == sdk::Op::kAttention) row_bytes = std::max(row_bytes, partial_row_bytes(node, splits));
  }
  return std::max(row_bytes, std::min({row_bytes * limits.max_rows, kMostScratchBytes, adapter.range_bytes}));
}

Operation make_store(const Stage& stage, Workshop& workshop) {
  const Cache::Layer& layer = workshop.cache.layer(*stage.node);
  const Pipeline* pipeline = workshop.pipelines.request(
      Shader::kStore, {workshop.cache.bank_count(), layer.padded_head(), layer.elements_per_word()});
  return [&stage, &layer, pipeline, heads = Heads(stage, workshop),
          value_scale = norm_scale(stage.head_norms[1], workshop)](const Pass& pass) {
    const Value& v = pass.values[stage.inputs[2]];
    const sdk::Node* norm = stage.head_norms[1];
    pass.each_window(v.row_bytes(), [&](uint32_t first, uint32_t count) {
      std::vector<Binding> bindings = heads.bindings(pass, first, count);
      bindings.push_back({1, v.rows(first, count)});
      bindings.push_back({5, norm != nullptr ? value_scale : v.rows(first, count)});
      pass.commands.dispatch(
          pipeline, bindings,
          StoreArguments{heads.arguments(pass, first), norm != nullptr, norm != nullptr ? norm->epsilon : 0},
          {count, layer.head_count, 1});
    });
  };
}

Operation make_attend(const Stage& stage, Workshop& workshop) { return Attend(stage, workshop); }

}  // namespace aprhost::vulkan
