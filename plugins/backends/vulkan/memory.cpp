#include "plugins/backends/vulkan/memory.hpp"

namespace aprhost::vulkan {
namespace {

// Few enough allocations for any device, and small enough to fit a fragmented heap.
constexpr uint64_t kBlockBytes = uint64_t{256} << 20;

}  // namespace

Region Arena::reserve(uint64_t bytes, std::string_view what) {
  const uint64_t taken = round_up(bytes, kAlignment);
  if (taken > adapter_.allocation_bytes) {
    sdk::fail(sdk::Status::kBackendUnavailable, what, " would need a buffer of ", taken,
              " bytes; the device allows ", adapter_.allocation_bytes);
  }
  if (blocks_.empty() || (blocks_.back().bytes != 0 && blocks_.back().bytes + taken > kBlockBytes))
    blocks_.emplace_back();
  Block& block = blocks_.back();
  block.bytes += taken;
  bytes_ += taken;
  return {&block.buffer, block.bytes - taken, bytes};
}

Value Arena::reserve_value(uint64_t row_count, uint64_t width, std::string_view what) {
  const uint64_t stride = stride_of(width);
  return {reserve(row_count * stride * sizeof(float), what), static_cast<uint32_t>(stride)};
}

std::vector<Region> Arena::allocate(Device& device) {
  std::vector<Region> buffers;
  for (Block& block : blocks_) {
    if (block.bytes == 0) continue;
    block.buffer = device.make_buffer(block.bytes, location_);
    buffers.push_back({&block.buffer, 0, block.bytes});
  }
  return buffers;
}

}  // namespace aprhost::vulkan
