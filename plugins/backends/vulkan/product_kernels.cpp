#include "plugins/backends/vulkan/product_kernels.hpp"

namespace aprhost::vulkan {
namespace {

constexpr uint32_t kFewRows = 4;
constexpr uint32_t kMostNarrowPanels = 512;
constexpr uint32_t kTileSize = 64;
constexpr uint32_t kSharedPitch = 9;  // Vectors of 16 bytes, as in the shaders.

struct RoundArguments {
  uint32_t depth, x_stride, y_stride, has_norm;
  float epsilon;
};

bool has_tiles(const Workshop& workshop) {
  return !workshop.limits.reproducible && workshop.limits.max_rows > kMostUntiledRows;
}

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

ProductKernels::ProductKernels(const Matrix& matrix, Workshop& workshop, bool keeps_f32) {
  if (workshop.limits.reproducible) {
    add_for_rows(matrix, kFewRows, UINT32_MAX, workshop);
    return;
  }
  add_for_rows(matrix, 1, 1, workshop);
  if (workshop.limits.max_rows > 1) add_for_rows(matrix, kFewRows, kMostUntiledRows, workshop);
  if (!has_tiles(workshop)) return;
  if (workshop.adapter.matrices && !keeps_f32) {
    add_for_halves(matrix, *workshop.adapter.matrices, workshop);
  } else {
    kernels_.push_back({request(Shader::kMultiplyTiles, matrix, {}, workshop), kTileSize,
                        kTileSize / kPanelRows, UINT32_MAX});
  }
}

// A narrow matrix has too few rows to keep a GPU's loads in flight, so more invocations share each. Those of
// a wide one share the staging of x instead.
void ProductKernels::add_for_rows(const Matrix& matrix, uint32_t rows, uint32_t most, Workshop& workshop) {
  const VkPhysicalDeviceLimits& limits = workshop.adapter.properties.limits;
  const bool is_narrow = matrix.slice_count > 32 && matrix.expert_panels() <= kMostNarrowPanels;
  uint32_t lanes = is_narrow ? 64 : 16;
  uint32_t panels = is_narrow ? 1 : 2;
  const auto threads = [&] { return kPanelRows * lanes * panels; };
  const auto chunk_slices = [&] { return std::max(lanes, 64 / rows); };
  const auto vectors = [&] {
    return std::max(rows * chunk_slices() * kSharedPitch, threads() * (1 + (rows + 1) / 2));
  };
  while (threads() > std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]) ||
         vectors() * 16 > limits.maxComputeSharedMemorySize) {
    (panels > 1 ? panels : lanes) /= 2;
  }
  kernels_.push_back(
      {request(Shader::kMultiplyRows, matrix, {rows, panels, chunk_slices(), vectors(), threads()}, workshop),
       rows, panels, most});
}

// Large tiles decode each weight half as often, but there have to be enough of them to fill a GPU.
void ProductKernels::add_for_halves(const Matrix& matrix, const MatrixShape& shape, Workshop& workshop) {
  constexpr uint32_t kLargeTile = 2 * kTileSize;
  constexpr uint32_t kLeastLargeTiles = 128;
  const auto add = [&](uint32_t tile, uint32_t most) {
    kernels_.push_back({request(Shader::kMultiplyHalves, matrix,
                                {shape.m, shape.n, shape.k, shape.subgroup_size, tile, 2 * tile}, workshop),
                        tile, tile / kPanelRows, most, true});
  };
  const uint64_t across = divide_up(matrix.expert_panels(), kLargeTile / kPanelRows);
  const uint32_t most_small =
      std::max<uint32_t>((divide_up(kLeastLargeTiles, across) - 1) * kLargeTile, kTileSize);
  const bool has_large = matrix.main->shape().size() == 2 && most_small < workshop.limits.max_rows &&
                         2 * kLargeTile * (16 * kSharedPitch + 4) <=
                             workshop.adapter.properties.limits.maxComputeSharedMemorySize;
  add(kTileSize, has_large ? most_small : UINT32_MAX);
  if (has_large) add(kLargeTile, UINT32_MAX);
}

Rounder::Rounder(uint32_t most_rows, uint32_t depth, const sdk::Node* rms_norm, Workshop& workshop)
    : depth_(depth), rms_norm_(rms_norm) {
  if (!workshop.adapter.matrices || !has_tiles(workshop)) return;
  pipeline_ = workshop.pipelines.request(Shader::kRound);
  if (rms_norm != nullptr)
    norm_scale_ = workshop.weights.vectors(&workshop.graph.weight(*rms_norm, 0), nullptr);
  // No longer than a row of x, so that as many fit a binding.
  halves_ = workshop.scratch(Workshop::Scratch::kHalves, most_rows, stride_of(depth) / 2 + 2);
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
