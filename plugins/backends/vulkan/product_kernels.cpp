#include "plugins/backends/vulkan/product_kernels.hpp"

#include "plugins/backends/shared/tuning.hpp"
#include "plugins/backends/vulkan/splits.hpp"

namespace aprhost::vulkan {
namespace {

constexpr uint32_t kFloatTileSize = 64;
constexpr uint32_t kMostDepthSplits = 16;
constexpr uint32_t kLeastSplitSlices = 8;
constexpr uint32_t kJoinTime = 20;    // For each row of a tile, in 128ths of a microsecond.
constexpr uint32_t kUnitValues = 16;  // As in shaders/round.comp.
constexpr uint32_t kMostHeldUnits = 4;
constexpr uint32_t kChunkValues = 4 * kSliceValues;

// The constants of shaders/multiply_halves.comp.
struct HalvesTile {
  uint32_t rows, columns, steps, subgroups;
  uint32_t resident;  // The workgroups that a multiprocessor runs at once.
  uint32_t time;      // What they take together, in microseconds on an H100 at a depth of 4,096.

  uint32_t outputs() const { return columns * subgroups; }
  uint32_t vectors(bool fills) const {
    return std::max(2 * rows * (4 * steps + 1) + (fills ? 0 : 5 * outputs()),
                    subgroups * 16 * (columns / 4 + 1));
  }
  uint32_t shared_bytes(bool fills) const { return (vectors(fills) + 1) * 16 + (rows + outputs()) * 4; }
};

// By their rows.
std::vector<HalvesTile> halves_tiles(const Form& form, bool fills, const Adapter& adapter) {
  // Lavapipe takes long to compile each product of two matrices.
  if (adapter.listing.kind == APRH_DEVICE_SOFTWARE) return {{16, 8, 4, 8, 1, 2}, {32, 8, 2, 8, 1, 3}};
  const uint32_t most = 256 / adapter.matrices->subgroup_size;
  // These fit 32 KiB of shared memory.
  std::vector<HalvesTile> tiles = {{16, 16, 4, most, 2, 32}, {32, 16, 4, most, 2, 42}, {64, 32, 2, 4, 2, 56}};
  // This one takes about 250 registers, which leaves none for weights in float32. Intel's GPUs, whose
  // matrices have 8 rows, have too few.
  const HalvesTile large = {128, 32, 2, most, 1, 90};
  if (form.low_bits != 32 && adapter.matrices->m == 16 &&
      large.shared_bytes(fills) <= adapter.properties.limits.maxComputeSharedMemorySize) {
    tiles.push_back(large);
  }
  // A batch takes no smaller tile than this.
  const uint32_t least_rows = backends::tuned("vulkan.tile_rows", {16, 32, 64, 128});
  while (tiles.size() > 1 && tiles.front().rows < least_rows) tiles.erase(tiles.begin());
  return tiles;
}

struct RoundArguments {
  uint32_t depth, x_stride, y_stride, has_norm;
  float epsilon;
};

const Pipeline* request(Shader shader, const Matrix& matrix, std::initializer_list<uint32_t> more,
                        Workshop& workshop) {
  std::vector<uint32_t> constants = matrix.packer->form.constants();
  constants.insert(constants.end(), more);
  return workshop.pipelines.request(shader, constants);
}

}  // namespace

ProductArguments arguments_for(const Matrix& matrix, const Value& x, const Value& y) {
  return {.depth = static_cast<uint32_t>(matrix.main->row_values()),
          .width = matrix.width,
          .x_stride = x.stride,
          .y_stride = y.stride,
          .slice_count = matrix.slice_count,
          .panel_bytes = matrix.panel_bytes,
          .is_gated = matrix.factor != nullptr};
}

uint32_t ProductKernels::Kernel::split_count(uint32_t row_count, uint64_t stage_panels,
                                             uint32_t slice_count) const {
  const uint64_t wanted =
      std::min<uint64_t>({std::min(filling, kMostSplitGroups) / tile_count(row_count, stage_panels),
                          slice_count / kLeastSplitSlices, kMostDepthSplits});
  return std::max<uint64_t>(wanted, 1);
}

ProductKernels::ProductKernels(const Matrix& matrix, backends::Activation activation, uint64_t stage_panels,
                               Workshop& workshop, bool keeps_f32)
    : take_halves_(workshop.adapter.matrices && !keeps_f32),
      slice_count_(matrix.slice_count),
      stage_panels_(stage_panels) {
  if (!take_halves_) {
    kernels_.push_back(
        {request(Shader::kMultiplyTiles, matrix, {}, workshop), kFloatTileSize, kFloatTileSize / kPanelRows});
    return;
  }
  MatrixShape shape = *workshop.adapter.matrices;
  const bool fills = shape.has_known_order && backends::tuned("vulkan.fills", {1, 0}) != 0;
  if (fills) shape = {16, 8, 16, shape.subgroup_size};
  const bool is_software = workshop.adapter.listing.kind == APRH_DEVICE_SOFTWARE;
  const std::vector<HalvesTile> tiles = halves_tiles(matrix.packer->form, fills, workshop.adapter);
  for (const HalvesTile& tile : tiles) {
    kernels_.push_back({nullptr, tile.rows, tile.outputs() / kPanelRows,
                        tile.resident * workshop.adapter.processor_count, tile.time});
  }
  // Each takes a driver about half a second to compile, so only those that some batch would take are kept.
  for (uint32_t count = kRowStep; count < workshop.limits.max_rows + kRowStep; count += kRowStep) {
    const size_t index = &for_rows(count) - kernels_.data();
    if (kernels_[index].pipeline != nullptr) continue;
    const HalvesTile& tile = tiles[index];
    const uint32_t threads = tile.subgroups * shape.subgroup_size;
    kernels_[index].pipeline =
        request(Shader::kMultiplyHalves, matrix,
                {shape.m, shape.n, shape.k, shape.subgroup_size, is_software, threads, threads, fills,
                 tile.rows, tile.columns, tile.steps, tile.vectors(fills), static_cast<uint32_t>(activation)},
                workshop);
  }
  std::erase_if(kernels_, [](const Kernel& kernel) { return kernel.pipeline == nullptr; });
}

// Larger tiles decode each weight less often, but may be half empty, or leave part of the device idle.
const ProductKernels::Kernel& ProductKernels::for_rows(uint32_t count) const {
  return *std::ranges::min_element(kernels_, {}, [&](const Kernel& kernel) {
    const uint32_t splits = kernel.split_count(count, stage_panels_, slice_count_);
    const uint64_t rounds = divide_up(kernel.tile_count(count, stage_panels_) * splits, kernel.filling);
    // Joining the splits takes longer the more rows they have.
    return static_cast<double>(rounds) * kernel.time * slice_count_ / splits +
           (splits > 1 ? kJoinTime * kernel.rows : 0);
  });
}

Rounder::Rounder(uint32_t most_rows, uint32_t depth, const sdk::Node* rms_norm, Workshop& workshop)
    : depth_(depth), rms_norm_(rms_norm) {
  if (!workshop.adapter.matrices) return;
  const VkPhysicalDeviceLimits& limits = workshop.adapter.properties.limits;
  const uint32_t units = divide_up(depth, kUnitValues);
  const uint32_t threads =
      std::min({std::max(std::bit_ceil(units), 64U), 512U, limits.maxComputeWorkGroupInvocations,
                limits.maxComputeWorkGroupSize[0]});
  const uint32_t held = std::min<uint32_t>(divide_up(units, threads), kMostHeldUnits);
  pipeline_ = workshop.pipelines.request(Shader::kRound, {held, threads, threads});
  if (rms_norm != nullptr)
    norm_scale_ = workshop.weights.vectors(&workshop.graph.weight(*rms_norm, 0), nullptr);
  halves_ = workshop.scratch(Workshop::Scratch::kHalves, most_rows, round_up(depth, kChunkValues) / 2 + 4);
}

Value Rounder::record(const Pass& pass, const Value& x, uint32_t first, uint32_t count) const {
  const Value y = {halves_.rows(0, count), halves_.stride};
  const Region in = x.rows(first, count);
  pass.commands.dispatch(pipeline_,
                         {{0, in}, {1, y.region, kWritten}, {2, rms_norm_ != nullptr ? norm_scale_ : in}},
                         RoundArguments{depth_, x.stride, y.stride, rms_norm_ != nullptr,
                                        rms_norm_ != nullptr ? rms_norm_->epsilon : 0},
                         {count, 1, 1});
  return y;
}

}  // namespace aprhost::vulkan
