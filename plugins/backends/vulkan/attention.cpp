// Attention: a store into the cache, then one workgroup for each group of queries and split of the context.
// Where each row is of another sequence, one dispatch does both.
#include <optional>

#include "plugins/backends/vulkan/attention_kernels.hpp"
#include "plugins/backends/vulkan/splits.hpp"

namespace aprhost::vulkan {
namespace {

using sdk::kPageTokens;

// One workgroup joins the splits, so more would cost more than they save.
constexpr uint32_t kMostContextSplits = 32;
// Longer splits would approach the number of rounds after which lavapipe ends a loop.
constexpr uint32_t kMostSoftwareSplitPages = 32;
constexpr uint64_t kMostScratchBytes = uint64_t{32} << 20;

// As in shaders/heads.glsl. The arrays are of queries, keys and values.
struct HeadArguments {
  uint32_t rows_at, key_head_count, angles_stride, pair_count, bank_pages, table_offset;
  uint32_t likely_table, table_pitch;
  uint32_t strides[3];
  float epsilons[3];
  uint32_t tiles_at, least_split_pages;
  float scale;
  uint32_t window;
  float cap;
  uint32_t zero;
};

// What a kAttend, a kStore or both read.
class Heads {
 public:
  Heads(const Stage* attend, const Stage* store, Workshop& workshop)
      : either_(attend != nullptr ? *attend : *store),
        cache_(workshop.cache),
        layer_(cache_.layer(*either_.node)),
        pair_count_(either_.inputs[1] != kNoValue ? workshop.widths[either_.inputs[1]] / 2 : 0) {
    const auto kind = [&](const Stage& stage, size_t input, const sdk::Node* norm) {
      return Kind{
          stage.inputs[input], norm,
          norm != nullptr ? workshop.weights.vectors(&workshop.graph.weight(*norm, 0), nullptr) : Region()};
    };
    if (attend != nullptr) kinds_[0] = kind(*attend, 0, attend->head_norms[0]);
    if (store == nullptr) return;
    kinds_[1] = kind(*store, 0, store->head_norms[0]);
    kinds_[2] = kind(*store, 2, store->head_norms[1]);
  }

  // Those of shaders/heads.glsl, and the banks.
  std::vector<Binding> bindings(const Pass& pass, uint32_t first, uint32_t count, bool may_write) const {
    constexpr uint32_t kRowBindings[] = {0, 6, 7};
    constexpr uint32_t kNormBindings[] = {4, 8, 9};
    std::vector<Binding> bindings = {{2, pass.rows_or(either_.inputs[1], first, count, pass.batch)},
                                     {3, pass.batch}};
    for (size_t i = 0; i < kinds_.size(); ++i) {
      bindings.push_back({kRowBindings[i], pass.rows_or(kinds_[i].rows, first, count, pass.batch)});
      bindings.push_back({kNormBindings[i], kinds_[i].norm != nullptr ? kinds_[i].norm_scale : pass.batch});
    }
    cache_.bind(layer_, may_write, bindings);
    return bindings;
  }

  HeadArguments arguments(const Pass& pass, uint32_t first) const {
    const sdk::Node& node = *either_.node;
    HeadArguments arguments = {.rows_at = pass.row_at(first),
                               .key_head_count = layer_.head_count,
                               .angles_stride = static_cast<uint32_t>(stride_of(2 * pair_count_)),
                               .pair_count = pair_count_,
                               .bank_pages = layer_.bank_places,
                               .table_offset = node.window != 0 ? pass.context_pages : 0,
                               .scale = node.scale,
                               .window = node.window,
                               .cap = node.cap};
    arguments.table_pitch = pass.rows.table_words;
    arguments.likely_table = pass.rows.tables_at + first * arguments.table_pitch + arguments.table_offset;
    for (size_t i = 0; i < kinds_.size(); ++i) {
      if (kinds_[i].rows != kNoValue) arguments.strides[i] = pass.values[kinds_[i].rows].stride;
      if (kinds_[i].norm != nullptr) arguments.epsilons[i] = kinds_[i].norm->epsilon;
    }
    return arguments;
  }

 private:
  struct Kind {
    ValueId rows = kNoValue;
    const sdk::Node* norm = nullptr;
    Region norm_scale;
  };

  const Stage& either_;
  const Cache& cache_;
  const Cache::Layer& layer_;
  uint32_t pair_count_;
  std::array<Kind, 3> kinds_;
};

// Whether a stage is a kStore that leaves rows that are apart to the kAttend after it. The last one cannot,
// because rows that want no logits end there.
bool leaves_rows_to_attention(const backends::Plan& plan, size_t index, const Workshop& workshop) {
  const Stage& store = plan.stages[index];
  return store.kind == Stage::Kind::kStore && index + 1 < plan.first_output_stage &&
         store.inputs[1] == plan.stages[index + 1].inputs[1] && can_store_in_attention(*store.node, workshop);
}

class Attend {
 public:
  // `store` is null unless it leaves rows to this.
  Attend(const Stage& stage, const Stage* store, Workshop& workshop)
      : stage_(stage),
        node_(*stage.node),
        layer_(workshop.cache.layer(node_)),
        adapter_(workshop.adapter),
        heads_(&stage, nullptr, workshop),
        all_heads_(&stage, store, workshop),
        for_rows_(row_kernels(stage, nullptr, workshop)),
        tile_rows_(workshop.tile_rows),
        is_reproducible_(workshop.limits.reproducible) {
    require_size(node_, "number of heads", node_.width / node_.head_size, kMostSplitGroups);
    const uint32_t pages = divide_up(workshop.limits.max_positions, kPageTokens);
    if (store != nullptr) storing_ = row_kernels(stage, store, workshop);
    if (tile_rows_ != 0) for_tiles_ = tile_kernel(stage, workshop);
    const Grid row = grid_for(for_rows_.grouped, 1, 1, pages);
    uint64_t bytes = scratch_bytes_for(for_rows_.grouped, 1, workshop.limits.max_rows, pages);
    if (for_tiles_) {
      bytes = std::max(bytes, scratch_bytes_for(*for_tiles_, tile_rows_,
                                                divide_up(workshop.limits.max_rows, tile_rows_), pages));
    }
    const uint64_t most = std::min(kMostScratchBytes, adapter_.range_bytes / 2);
    bytes = std::max(std::min(bytes, most), row.least_splits * row.split_bytes);
    if (bytes != 0)
      partials_ = workshop.scratch(Workshop::Scratch::kPartials, 1, kMostSplitGroups + bytes / 4).region;
  }

  void operator()(const Pass& pass) const {
    if (pass.rows.tiles.empty() || !record_tiles(pass)) record_rows(pass);
  }

 private:
  // How a kernel takes some tiles.
  struct Grid {
    const AttentionKernel& kernel;
    uint32_t width;         // Workgroups for one split of one tile.
    uint64_t split_bytes;   // What they leave in `partials_`, or zero if there cannot be two splits.
    uint32_t least_splits;  // More than one only for reproducible results, and on a software device.
    uint32_t splits;
    bool has_short_splits;  // They all run at once, and are as short as the kernel allows.
    uint64_t row_flops;
  };

  Grid grid_for(const AttentionKernel& kernel, uint32_t tile_rows, uint32_t tile_count,
                uint32_t context_pages) const {
    uint32_t seen = context_pages;  // The most pages that one tile sees.
    if (node_.window != 0)
      seen = std::min<uint64_t>(seen, divide_up(uint64_t{node_.window} + tile_rows - 2, kPageTokens) + 1);
    const uint32_t group = node_.width / node_.head_size / layer_.head_count;
    const uint32_t width = layer_.head_count * divide_up(uint64_t{tile_rows} * group, kernel.queries);
    const uint32_t most = divide_up(seen, kernel.least_split_pages);
    uint32_t least =
        adapter_.listing.kind == APRH_DEVICE_SOFTWARE ? divide_up(seen, kMostSoftwareSplitPages) : 1;
    if (is_reproducible_) least = most;
    const uint32_t filling = adapter_.processor_count * kernel.resident / width / tile_count;
    const uint32_t splits = std::min({filling, most, kMostContextSplits, most_groups(2)});
    // The budget of a submission is meant for the matrix units, if there are any.
    const uint64_t slowness = adapter_.matrices && !kernel.takes_halves ? 8 : 1;
    return {kernel,
            width,
            most == 1 ? 0 : uint64_t{width} * kernel.queries * (layer_.padded_head() + 4) * sizeof(float),
            least,
            std::max(splits, least),
            splits == most,
            slowness * 4 * node_.width * seen * kPageTokens};
  }

  uint64_t scratch_bytes_for(const AttentionKernel& kernel, uint32_t tile_rows, uint32_t most_tiles,
                             uint32_t pages) const {
    const Grid grid = grid_for(kernel, tile_rows, 1, pages);
    const uint64_t filling = adapter_.processor_count * kernel.resident / grid.width;
    const uint64_t needed = grid.least_splits > 1 ? uint64_t{grid.least_splits} * most_tiles : 0;
    return std::max(needed, std::min(filling, uint64_t{grid.splits} * most_tiles)) * grid.split_bytes;
  }

  uint32_t most_groups(size_t axis) const {
    return adapter_.properties.limits.maxComputeWorkGroupCount[axis];
  }

  // The most tiles of one dispatch. It gives up splits that the scratch has no room for.
  uint32_t fit(Grid& grid, uint32_t tile_count) const {
    if (grid.splits == 1) return most_groups(1);
    const uint64_t slots = (partials_.bytes - kMostSplitGroups * sizeof(uint32_t)) / grid.split_bytes;
    grid.splits = std::clamp<uint64_t>(slots / tile_count, grid.least_splits, grid.splits);
    if (grid.splits == 1) return most_groups(1);
    return std::min<uint64_t>({most_groups(1), slots / grid.splits, kMostSplitGroups / grid.width});
  }

  uint32_t window_rows(const Pass& pass) const {
    return pass.window_rows(stride_of(node_.width) * sizeof(float));
  }

  // False if a tile passes a limit of the device.
  bool record_tiles(const Pass& pass) const {
    const std::vector<uint32_t>& tiles = pass.rows.tiles;
    Grid grid = grid_for(*for_tiles_, tile_rows_, tiles.size() - 1, pass.context_pages);
    const uint32_t most_tiles = fit(grid, tiles.size() - 1);
    if (most_tiles == 0 || window_rows(pass) < tile_rows_ || grid.width > most_groups(0)) return false;
    const uint64_t most_rows =
        std::clamp(pass.submission_rows(grid.row_flops), tile_rows_, window_rows(pass));
    for (uint32_t tile = 0, end; tile + 1 < tiles.size(); tile = end) {
      end = std::ranges::upper_bound(tiles, tiles[tile] + most_rows) - tiles.begin() - 1;
      end = tile + std::min(end - tile, most_tiles);
      record(pass, grid, heads_, tiles[tile], tiles[end] - tiles[tile], pass.rows.tiles_at + tile,
             end - tile);
    }
    return true;
  }

  void record_rows(const Pass& pass) const {
    const uint32_t rows = pass.rows.count;
    const bool stores = storing_ && pass.rows.are_apart;
    const RowKernels& kernels = stores ? *storing_ : for_rows_;
    const Grid single = grid_for(kernels.single, 1, rows, pass.context_pages);
    const bool is_short = single.has_short_splits && single.width <= most_groups(0);
    Grid grid = is_short ? single : grid_for(kernels.grouped, 1, rows, pass.context_pages);
    const uint32_t most =
        std::min({fit(grid, rows), window_rows(pass), pass.submission_rows(grid.row_flops)});
    for (uint32_t first = 0; first < rows; first += most) {
      const uint32_t count = std::min(most, rows - first);
      record(pass, grid, stores ? all_heads_ : heads_, first, count, 0, count);
    }
  }

  void record(const Pass& pass, const Grid& grid, const Heads& heads, uint32_t first, uint32_t count,
              uint32_t tiles_at, uint32_t tile_count) const {
    const Region y = pass.values[stage_.outputs[0]].rows(first, count);
    std::vector<Binding> bindings = heads.bindings(pass, first, count, !grid.kernel.takes_halves);
    bindings.push_back({1, y, kWritten});
    bindings.push_back({5, grid.splits > 1 ? partials_ : y, kWritten});
    HeadArguments arguments = heads.arguments(pass, first);
    arguments.tiles_at = tiles_at;
    arguments.least_split_pages = grid.kernel.least_split_pages;
    pass.commands.spend(count * grid.row_flops);
    pass.commands.dispatch(grid.kernel.pipeline, bindings, arguments, {grid.width, tile_count, grid.splits});
  }

  const Stage& stage_;
  const sdk::Node& node_;
  const Cache::Layer& layer_;
  const Adapter& adapter_;
  Heads heads_;
  Heads all_heads_;  // With the keys and values.
  RowKernels for_rows_;
  std::optional<RowKernels> storing_;
  std::optional<AttentionKernel> for_tiles_;
  uint32_t tile_rows_;
  bool is_reproducible_;
  Region partials_;
};

}  // namespace

Operation make_store(const backends::Plan& plan, size_t index, Workshop& workshop) {
  const Stage& stage = plan.stages[index];
  const Cache::Layer& layer = workshop.cache.layer(*stage.node);
  const Pipeline* pipeline =
      workshop.pipelines.request(Shader::kStore, head_constants(nullptr, &stage, 1, workshop));
  return [&stage, &layer, pipeline, heads = Heads(nullptr, &stage, workshop),
          leaves_rows = leaves_rows_to_attention(plan, index, workshop)](const Pass& pass) {
    if (leaves_rows && pass.rows.are_apart) return;
    pass.each_window(pass.values[stage.inputs[2]].row_bytes(), [&](uint32_t first, uint32_t count) {
      pass.commands.dispatch(pipeline, heads.bindings(pass, first, count, kWritten),
                             heads.arguments(pass, first), {count, layer.head_count, 1});
    });
  };
}

Operation make_attend(const backends::Plan& plan, size_t index, Workshop& workshop) {
  const bool stores = leaves_rows_to_attention(plan, index - 1, workshop);
  return Attend(plan.stages[index], stores ? &plan.stages[index - 1] : nullptr, workshop);
}

}  // namespace aprhost::vulkan
