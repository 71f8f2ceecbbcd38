#include "plugins/backends/vulkan/product_kernels.hpp"

#include "plugins/backends/shared/tuning.hpp"
#include "plugins/backends/vulkan/splits.hpp"

namespace aprhost::vulkan {
namespace {

constexpr uint32_t kFloatTileSize = 64;
constexpr uint32_t kMostDepthSplits = 16;
constexpr uint32_t kLeastSplitSlices = 8;
constexpr uint32_t kRoundThreads = 256;
constexpr uint32_t kMostHeldUnits = 4;
constexpr uint32_t kChunkValues = 4 * kSliceValues;

// The constants of shaders/multiply_halves.comp.
struct HalvesTile {
  uint32_t rows, columns, steps, subgroups;
  uint32_t resident;  // The workgroups for each multiprocessor that splits should make.

  uint32_t outputs() const { return columns * subgroups; }
  uint32_t vectors(bool fills) const {
    return std::max(2 * rows * (4 * steps + 1) + (fills ? 0 : 5 * outputs()),
                    subgroups * 16 * (columns / 4 + 1));
  }
};

// By their rows. All fit 32 KiB of shared memory, and have at most 256 invocations.
std::vector<HalvesTile> halves_tiles(const Form& form, const Adapter& adapter) {
  // Lavapipe takes long to compile each product of two matrices.
  if (adapter.listing.kind == APRH_DEVICE_SOFTWARE) return {{16, 8, 1, 4, 1}};
  const uint32_t resident = backends::tuned("vulkan.splits", {2, 1, 3, 4});
  const uint32_t wide = 256 / adapter.matrices->subgroup_size;
  std::vector<HalvesTile> tiles = {{32, 16, 4, wide, resident}, {64, 16, 2, wide, resident}};
  // A large tile takes about 250 registers, which leaves none for weights in float32. Intel's GPUs, whose
  // matrices have 8 rows, have too few.
  if (form.low_bits != 32 && adapter.matrices->m == 16) tiles.push_back({128, 32, 1, 4, 0});
  // A batch takes no smaller tile than this.
  const uint32_t least_rows = backends::tuned("vulkan.tile_rows", {32, 64, 128});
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

ProductKernels::ProductKernels(const Matrix& matrix, backends::Activation activation, Workshop& workshop,
                               bool keeps_f32)
    : take_halves_(workshop.adapter.matrices && !keeps_f32),
      processor_count_(workshop.adapter.processor_count) {
  if (!take_halves_) {
    kernels_.push_back(
        {request(Shader::kMultiplyTiles, matrix, {}, workshop), kFloatTileSize, kFloatTileSize / kPanelRows});
    return;
  }
  MatrixShape shape = *workshop.adapter.matrices;
  const bool fills = shape.has_known_order && backends::tuned("vulkan.fills", {1, 0}) != 0;
  if (fills) shape = {16, 8, 16, shape.subgroup_size};
  const bool is_software = workshop.adapter.listing.kind == APRH_DEVICE_SOFTWARE;
  for (const HalvesTile& tile : halves_tiles(matrix.packer->form, workshop.adapter)) {
    const uint32_t threads = tile.subgroups * shape.subgroup_size;
    kernels_.push_back({request(Shader::kMultiplyHalves, matrix,
                                {shape.m, shape.n, shape.k, shape.subgroup_size, is_software, threads,
                                 threads, fills, tile.rows, tile.columns, tile.steps, tile.vectors(fills),
                                 static_cast<uint32_t>(activation)},
                                workshop),
                        tile.rows, tile.outputs() / kPanelRows, tile.resident * processor_count_});
    if (tile.rows >= workshop.limits.max_rows) break;
  }
}

// Larger tiles decode each weight less often, but those that take no splits must be enough to fill the
// device.
const ProductKernels::Kernel& ProductKernels::for_rows(uint32_t count, uint64_t stage_panels) const {
  const Kernel* kernel = kernels_.data();
  while (kernel->rows < count && kernel != &kernels_.back() &&
         (kernel[1].filling != 0 || kernel[1].tile_count(count, stage_panels) >= processor_count_)) {
    ++kernel;
  }
  return *kernel;
}

Rounder::Rounder(uint32_t most_rows, uint32_t depth, const sdk::Node* rms_norm, Workshop& workshop)
    : depth_(depth), rms_norm_(rms_norm) {
  if (!workshop.adapter.matrices) return;
  const uint32_t held = divide_up(depth, 16 * kRoundThreads);
  pipeline_ = workshop.pipelines.request(Shader::kRound, {std::min(held, kMostHeldUnits)});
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
