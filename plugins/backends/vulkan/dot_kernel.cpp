#include "plugins/backends/vulkan/dot_kernel.hpp"

#include <numeric>

#include "plugins/backends/shared/tuning.hpp"

namespace aprhost::vulkan {
namespace {

constexpr uint32_t kLeastLanes = 4;
constexpr uint32_t kMostLanes = 64;
// An invocation holds this many times 8 values of x in registers.
constexpr uint32_t kMostStagedRounds = 4;

struct DotArguments {
  uint32_t row_count, piece_start, piece_panels;
};

uint32_t x_slices(const Matrix& matrix, const DotJob& job) {
  const uint32_t earlier_entries = job.role == DotRole::kBlends ? job.top_k - 1 : 0;
  return earlier_entries * (stride_of(matrix.main->row_values()) / kSliceValues) + matrix.slice_count;
}

// The slices of x that fit the registers and the shared memory. Zero if too few do.
uint32_t fitting_slices(const DotJob& job, const DotShape& shape, bool is_bytes,
                        const VkPhysicalDeviceLimits& limits) {
  const uint32_t sums_bytes = job.rows * shape.threads / shape.lanes * (shape.lanes + 4) * 4;
  const uint32_t squares_bytes = job.role == DotRole::kNorms ? job.rows * shape.threads * 2 : 8;
  const uint32_t other_bytes = sums_bytes + squares_bytes + job.expert_count * 8 + 256;
  if (other_bytes > limits.maxComputeSharedMemorySize) return 0;
  const uint32_t fitting =
      (limits.maxComputeSharedMemorySize - other_bytes) / job.rows / (is_bytes ? 48 : 144);
  const uint32_t step = shape.lanes * shape.run;
  return std::min(fitting, kMostStagedRounds / job.rows * shape.threads / 4) / step * step;
}

}  // namespace

// Every workgroup stages all of x, so longer rows get larger ones. Lanes are added until the device is full.
DotShape usual_dot_shape(const Matrix& matrix, const DotJob& job, uint64_t panel_count,
                         const Adapter& adapter) {
  const uint64_t full =
      uint64_t{adapter.processor_count} * backends::tuned("vulkan.dot_threads", {1024, 512, 2048});
  const uint64_t outputs = panel_count * kPanelRows;
  const uint32_t slices = x_slices(matrix, job);
  uint32_t threads = std::clamp(std::bit_ceil(slices * 4), 256U, job.rows == 1 ? 1024U : 512U);
  const uint32_t most_lanes = std::min({threads / kPanelRows, slices / 2, kMostLanes});
  const uint32_t lanes =
      std::max<uint32_t>(std::bit_floor(std::min<uint64_t>(full / outputs, most_lanes)), kLeastLanes);
  while (threads > lanes * kPanelRows && outputs * lanes / threads < adapter.processor_count * 2 / 3)
    threads /= 2;

  // A full device has enough loads in flight with fewer registers.
  const bool is_full = job.rows != 1 || outputs * lanes > full * 4 / 5;
  const uint32_t most_run = std::clamp(16 / matrix.packer->form.low_bits, 1U, is_full ? 2U : 4U);
  return {threads, lanes, std::min<uint32_t>(std::bit_ceil(divide_up(slices, lanes)), most_run)};
}

DotKernel::DotKernel(const Matrix& matrix, const DotJob& job, DotShape shape, const Adapter& adapter,
                     Pipelines& pipelines)
    : matrix_(&matrix), rows_(job.rows) {
  const VkPhysicalDeviceLimits& limits = adapter.properties.limits;
  const Form& form = matrix.packer->form;
  const bool is_bytes = adapter.has_dots && form.factors != Factors::kNone;
  const uint32_t most_threads =
      std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]);
  shape.run = std::gcd(shape.run, matrix.slice_count);
  while (shape.threads > most_threads || fitting_slices(job, shape, is_bytes, limits) == 0) {
    if (shape.threads <= most_threads && shape.run > 1) {
      shape.run /= 2;
    } else {
      shape.threads /= 2;
      shape.lanes = std::max(shape.lanes / 2, kLeastLanes);
    }
  }
  panels_ = shape.threads / shape.lanes / kPanelRows;
  const uint32_t chunk_slices = std::min<uint32_t>(fitting_slices(job, shape, is_bytes, limits),
                                                   round_up(x_slices(matrix, job), shape.lanes * shape.run));

  std::vector<uint32_t> constants = form.constants();
  constants.insert(constants.end(), {shape.threads, shape.threads, shape.lanes, shape.run, chunk_slices});
  const auto words = std::bit_cast<std::array<uint32_t, sizeof job / sizeof(uint32_t)>>(job);
  constants.insert(constants.end(), words.begin(), words.end());
  constants.insert(constants.end(), {static_cast<uint32_t>(matrix.main->row_values()), matrix.width,
                                     matrix.panel_bytes, matrix.factor != nullptr, matrix.pieces.size() > 1});
  pipeline_ = pipelines.request(is_bytes ? Shader::kDotBytes : Shader::kDotFloats, constants);
}

void DotKernel::record(Commands& commands, uint32_t row_count, const Operands& operands) const {
  // A binding that the shader does not use still needs a buffer.
  const auto either = [](const Region& region, const Region& otherwise) {
    return region.bytes != 0 ? region : otherwise;
  };
  for (const Matrix::Piece& piece : matrix_->pieces) {
    commands.dispatch(pipeline_,
                      {{0, piece.region},
                       {1, operands.x},
                       {2, operands.y, kWritten},
                       {3, either(operands.addend, operands.x)},
                       {4, either(operands.biases, operands.x)},
                       {5, either(operands.norm_scale, operands.x)},
                       {6, either(operands.chosen, operands.y), kWritten}},
                      DotArguments{row_count, piece.first_panel, piece.panel_count},
                      {divide_up(row_count, rows_),
                       divide_up(std::min(piece.panel_count, matrix_->expert_panels()), panels_), 1});
  }
}

uint64_t dot_flops(const Matrix& matrix) {
  constexpr uint64_t kWeightFlops = 4;
  return kWeightFlops * matrix.expert_panels() * kPanelRows * matrix.slice_count * kSliceValues;
}

}  // namespace aprhost::vulkan
