#include "plugins/backends/vulkan/dot_kernel.hpp"

#include "plugins/backends/shared/tuning.hpp"

namespace aprhost::vulkan {
namespace {

constexpr uint32_t kLeastLanes = 4;
constexpr uint32_t kMostLanes = 64;
// An invocation holds this many times 8 values of x in registers.
constexpr uint32_t kMostStagedRounds = 4;

bool takes_bytes(const Form& form, const Adapter& adapter) {
  return adapter.has_dots && form.factors != Factors::kNone;
}

// Every workgroup stages all of x, so longer rows get larger ones. Lanes are added until the device is full.
DotShape usual_shape(const Form& form, const DotJob& job, uint32_t processor_count) {
  const uint64_t full = uint64_t{processor_count} * backends::tuned("vulkan.dot_threads", {1024, 512, 2048});
  const uint64_t outputs = job.panel_count * kPanelRows;
  uint32_t threads = std::clamp(std::bit_ceil(job.slice_count * 4), 256U, job.rows == 1 ? 1024U : 512U);
  const uint32_t most_lanes = std::min({threads / kPanelRows, job.slice_count / 2, kMostLanes});
  const uint32_t lanes =
      std::max<uint32_t>(std::bit_floor(std::min<uint64_t>(full / outputs, most_lanes)), kLeastLanes);
  while (threads > lanes * kPanelRows && outputs * lanes / threads < processor_count * 2 / 3) threads /= 2;

  // A full device has enough loads in flight with fewer registers.
  const bool is_full = job.rows != 1 || outputs * lanes > full * 4 / 5;
  const uint32_t most_in_flight = std::clamp(16 / form.low_bits, 1U, is_full ? 2U : 4U);
  const uint32_t each = divide_up(job.slice_count, lanes);
  return {threads, lanes, static_cast<uint32_t>(divide_up(each, divide_up(each, most_in_flight)))};
}

// The slices of x that fit the registers and the shared memory. Zero if too few do.
uint32_t chunk_slices(const DotJob& job, const DotShape& shape, bool is_bytes,
                      const VkPhysicalDeviceLimits& limits) {
  const uint32_t sums_bytes = job.rows * shape.threads / shape.lanes * (shape.lanes + 4) * 4;
  const uint32_t squares_bytes = job.role == DotRole::kNorms ? job.rows * shape.threads * 2 : 8;
  const uint32_t other_bytes = sums_bytes + squares_bytes + job.expert_count * 8 + 256;
  if (other_bytes > limits.maxComputeSharedMemorySize) return 0;
  const uint32_t fitting =
      (limits.maxComputeSharedMemorySize - other_bytes) / job.rows / (is_bytes ? 48 : 144);
  const uint32_t step = shape.lanes * shape.in_flight;
  const uint32_t most = std::min(fitting, kMostStagedRounds / job.rows * shape.threads / 4) / step * step;
  return std::min<uint32_t>(most, round_up(job.slice_count, step));
}

}  // namespace

DotArguments dot_arguments(const Matrix& matrix, const Value& x, const Value& y) {
  return {.depth = static_cast<uint32_t>(matrix.main->row_values()),
          .width = matrix.width,
          .x_stride = x.stride,
          .y_stride = y.stride,
          .slice_count = matrix.slice_count,
          .panel_bytes = matrix.panel_bytes,
          .is_gated = matrix.factor != nullptr};
}

DotKernel::DotKernel(const Form& form, const DotJob& job, const Adapter& adapter, Pipelines& pipelines)
    : DotKernel(form, job, usual_shape(form, job, adapter.processor_count), adapter, pipelines) {}

DotKernel::DotKernel(const Form& form, const DotJob& job, DotShape shape, const Adapter& adapter,
                     Pipelines& pipelines)
    : rows_(job.rows) {
  const VkPhysicalDeviceLimits& limits = adapter.properties.limits;
  const bool is_bytes = takes_bytes(form, adapter);
  const uint32_t most_threads =
      std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]);
  while (shape.threads > most_threads || chunk_slices(job, shape, is_bytes, limits) == 0) {
    if (shape.threads <= most_threads && shape.in_flight > 1) {
      shape.in_flight /= 2;
    } else {
      shape.threads /= 2;
      shape.lanes = std::max(shape.lanes / 2, kLeastLanes);
    }
  }
  panels_ = shape.threads / shape.lanes / kPanelRows;
  std::vector<uint32_t> constants = form.constants();
  constants.insert(
      constants.end(),
      {job.rows, shape.lanes, shape.in_flight, chunk_slices(job, shape, is_bytes, limits),
       static_cast<uint32_t>(job.role), job.expert_count, job.entry_slices, shape.threads, shape.threads});
  pipeline_ = pipelines.request(is_bytes ? Shader::kDotBytes : Shader::kDotFloats, constants);
}

uint64_t dot_flops(const Matrix& matrix) {
  constexpr uint64_t kWeightFlops = 4;
  return kWeightFlops * matrix.expert_panels() * kPanelRows * matrix.slice_count * kSliceValues;
}

}  // namespace aprhost::vulkan
