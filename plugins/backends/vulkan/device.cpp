#include "plugins/backends/vulkan/device.hpp"

#include <chrono>

#include "aprhost/sdk/log.hpp"

namespace aprhost::vulkan {
namespace {

using sdk::Status;

constexpr uint64_t kGraceMs = 10'000;
constexpr std::chrono::milliseconds kQuickStep{8};

VkDevice create_device(const Adapter& adapter) {
  const float priority = 0.5F;
  const VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                         .queueFamilyIndex = adapter.queue_family,
                                         .queueCount = 1,
                                         .pQueuePriorities = &priority};
  const VkPhysicalDeviceFeatures features = {.shaderStorageBufferArrayDynamicIndexing =
                                                 adapter.bank_limit > 1};
  const VkPhysicalDeviceShaderIntegerDotProductFeaturesKHR dots = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES_KHR,
      .shaderIntegerDotProduct = VK_TRUE};
  std::vector<const char*> extensions;
  if (adapter.has_budget) extensions.push_back(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  if (adapter.has_dots) extensions.push_back(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME);
  const VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                   .pNext = adapter.has_dots ? &dots : nullptr,
                                   .queueCreateInfoCount = 1,
                                   .pQueueCreateInfos = &queue,
                                   .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                                   .ppEnabledExtensionNames = extensions.data(),
                                   .pEnabledFeatures = &features};
  VkDevice device = VK_NULL_HANDLE;
  check(adapter.matrices ? create_device_with_matrices(adapter.handle, info, &device)
                         : vk().CreateDevice(adapter.handle, &info, nullptr, &device),
        "open the device");
  return device;
}

}  // namespace

void record_barrier(VkCommandBuffer commands, bool for_host) {
  constexpr VkPipelineStageFlags kStages =
      VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  constexpr VkAccessFlags kAll = kWrites | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;
  const VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                   .srcAccessMask = kWrites,
                                   .dstAccessMask = for_host ? kAll | VK_ACCESS_HOST_READ_BIT : kAll};
  vk().CmdPipelineBarrier(commands, kStages, for_host ? kStages | VK_PIPELINE_STAGE_HOST_BIT : kStages, 0, 1,
                          &barrier, 0, nullptr, 0, nullptr);
}

Device::Device(Adapter adapter)
    : adapter_(std::move(adapter)), device_(create_device(adapter_), [this](VkDevice device) {
        if (is_idle()) vk().DestroyDevice(device, nullptr);
      }) {
  vk().GetDeviceQueue(handle(), adapter_.queue_family, 0, &queue_);
  fence_ = make(vk().CreateFence, vk().DestroyFence, {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO}, "make a fence");
  receipt_ =
      make(vk().CreateEvent, vk().DestroyEvent, {VK_STRUCTURE_TYPE_EVENT_CREATE_INFO}, "make an event");
  sign_receipt_ = begin_commands(true);
  vk().CmdSetEvent(sign_receipt_.handle, receipt_.get(), VK_PIPELINE_STAGE_ALL_COMMANDS_BIT);
  check(vk().EndCommandBuffer(sign_receipt_.handle), "record commands");
}

// Types are listed with the plainest first, which is not the small window that the host can see.
uint32_t Device::memory_type(uint32_t allowed_types, Location location) const {
  constexpr uint32_t kMapped = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  const bool on_host = location == Location::kHost;
  const uint32_t required = on_host ? kMapped : uint32_t{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT};
  for (const bool is_choosy : {true, false}) {
    for (uint32_t i = 0; i < adapter_.memory.memoryTypeCount; ++i) {
      const VkMemoryType& type = adapter_.memory.memoryTypes[i];
      const bool is_good =
          on_host ? type.propertyFlags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT : type.heapIndex == adapter_.heap;
      if (allowed_types >> i & 1 && (type.propertyFlags & required) == required && (is_good || !is_choosy))
        return i;
    }
  }
  sdk::fail(Status::kBackendUnavailable, "the device has no memory for buffers");
}

Buffer Device::make_buffer(uint64_t bytes, Location location) {
  const std::string action = sdk::concat("allocate ", bytes, " bytes");
  Buffer buffer;
  buffer.handle = make(vk().CreateBuffer, vk().DestroyBuffer,
                       {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                        .size = bytes,
                        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                 VK_BUFFER_USAGE_TRANSFER_DST_BIT},
                       action);
  VkMemoryRequirements needs = {};
  vk().GetBufferMemoryRequirements(handle(), buffer.handle.get(), &needs);
  buffer.memory = make(vk().AllocateMemory, vk().FreeMemory,
                       {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                        .allocationSize = needs.size,
                        .memoryTypeIndex = memory_type(needs.memoryTypeBits, location)},
                       action);
  check(vk().BindBufferMemory(handle(), buffer.handle.get(), buffer.memory.get(), 0), action);
  void* mapped = nullptr;
  if (location == Location::kHost) {
    check(vk().MapMemory(handle(), buffer.memory.get(), 0, VK_WHOLE_SIZE, 0, &mapped), action);
  }
  buffer.mapped = static_cast<std::byte*>(mapped);
  return buffer;
}

CommandBuffer Device::begin_commands(bool for_host) {
  CommandBuffer commands = {
      make(vk().CreateCommandPool, vk().DestroyCommandPool,
           {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, .queueFamilyIndex = adapter_.queue_family},
           "record commands")};
  const VkCommandBufferAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                            .commandPool = commands.pool.get(),
                                            .commandBufferCount = 1};
  check(vk().AllocateCommandBuffers(handle(), &info, &commands.handle), "record commands");
  const VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  check(vk().BeginCommandBuffer(commands.handle, &begin), "record commands");
  record_barrier(commands.handle, for_host);
  return commands;
}

VkResult Device::wait(uint64_t milliseconds) {
  VkFence fence = fence_.get();
  return vk().WaitForFences(handle(), 1, &fence, VK_TRUE, milliseconds * 1'000'000);
}

// A sleeping thread wakes up to 60 us late, so it polls while steps are short. Other kinds of device share
// their power, or their cores, with the host.
VkResult Device::wait_for_step(uint64_t milliseconds) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = Clock::now() + kQuickStep;
  const bool polls = was_quick_ && adapter_.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  VkResult result = VK_TIMEOUT;
  while (polls && result == VK_TIMEOUT && Clock::now() < deadline) result = wait(0);
  if (result == VK_TIMEOUT) result = wait(milliseconds);
  was_quick_ = Clock::now() < deadline;
  return result;
}

void Device::run(std::span<const VkCommandBuffer> parts) {
  const std::scoped_lock lock(mutex_);
  if (has_failed_) sdk::fail(Status::kInferenceFailed, failure_);
  VkFence fence = fence_.get();
  VkResult result = vk().ResetFences(handle(), 1, &fence);
  if (result == VK_SUCCESS) result = vk().ResetEvent(handle(), receipt_.get());
  size_t sent = 0;
  while (result == VK_SUCCESS && sent < parts.size()) {
    const bool is_last = sent + 1 == parts.size();
    const VkCommandBuffer both[] = {parts[sent], sign_receipt_.handle};
    const VkSubmitInfo submit = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                                 .commandBufferCount = is_last ? 2U : 1U,
                                 .pCommandBuffers = both};
    result = vk().QueueSubmit(queue_, 1, &submit, is_last ? fence : VK_NULL_HANDLE);
    if (result == VK_SUCCESS) ++sent;
  }
  const uint64_t timeout_ms = std::min<uint64_t>(adapter_.timeout_ms * sent, UINT32_MAX);
  if (result == VK_SUCCESS) {
    result = wait_for_step(timeout_ms);
  } else if (sent != 0) {
    vk().QueueSubmit(queue_, 0, nullptr, fence);  // So that is_idle learns when the earlier parts end.
  }
  if (sent != 0 && result != VK_SUCCESS && result != VK_ERROR_DEVICE_LOST) state_ = State::kLate;
  if (result == VK_SUCCESS) {
    if (vk().GetEventStatus(handle(), receipt_.get()) == VK_EVENT_SET) return;
    result = VK_ERROR_DEVICE_LOST;
  }
  failure_ = sdk::concat("vulkan:", adapter_.listing.name, ": ",
                         result == VK_TIMEOUT ? sdk::concat("the device did not finish within ", timeout_ms,
                                                            " ms (APRHOST_VULKAN_TIMEOUT_MS)")
                                              : std::string(describe(result)));
  has_failed_ = true;
  sdk::fail(Status::kInferenceFailed, failure_);
}

bool Device::is_idle() {
  const std::scoped_lock lock(mutex_);
  if (state_ == State::kLate) {
    const VkResult result = wait(kGraceMs);
    state_ = result == VK_SUCCESS || result == VK_ERROR_DEVICE_LOST ? State::kIdle : State::kAbandoned;
    if (state_ == State::kAbandoned)
      sdk::warn("the Vulkan device is still busy, so its memory stays allocated");
  }
  return state_ == State::kIdle;
}

}  // namespace aprhost::vulkan
