// The Vulkan loader, opened at run time so that the plugin loads on a machine without one.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <string_view>
#include <vector>

#define APRH_VULKAN_FUNCTIONS(F)            \
  F(AllocateCommandBuffers)                 \
  F(AllocateDescriptorSets)                 \
  F(AllocateMemory)                         \
  F(BeginCommandBuffer)                     \
  F(BindBufferMemory)                       \
  F(CmdBindDescriptorSets)                  \
  F(CmdBindPipeline)                        \
  F(CmdCopyBuffer)                          \
  F(CmdDispatch)                            \
  F(CmdFillBuffer)                          \
  F(CmdPipelineBarrier)                     \
  F(CmdPushConstants)                       \
  F(CmdResetQueryPool)                      \
  F(CmdSetEvent)                            \
  F(CmdWriteTimestamp)                      \
  F(CreateBuffer)                           \
  F(CreateCommandPool)                      \
  F(CreateComputePipelines)                 \
  F(CreateDescriptorPool)                   \
  F(CreateDescriptorSetLayout)              \
  F(CreateDevice)                           \
  F(CreateEvent)                            \
  F(CreateFence)                            \
  F(CreatePipelineCache)                    \
  F(CreatePipelineLayout)                   \
  F(CreateQueryPool)                        \
  F(CreateShaderModule)                     \
  F(DestroyBuffer)                          \
  F(DestroyCommandPool)                     \
  F(DestroyDescriptorPool)                  \
  F(DestroyDescriptorSetLayout)             \
  F(DestroyDevice)                          \
  F(DestroyEvent)                           \
  F(DestroyFence)                           \
  F(DestroyPipeline)                        \
  F(DestroyPipelineCache)                   \
  F(DestroyPipelineLayout)                  \
  F(DestroyQueryPool)                       \
  F(DestroyShaderModule)                    \
  F(EndCommandBuffer)                       \
  F(EnumerateDeviceExtensionProperties)     \
  F(EnumeratePhysicalDevices)               \
  F(FreeMemory)                             \
  F(GetBufferMemoryRequirements)            \
  F(GetDeviceQueue)                         \
  F(GetEventStatus)                         \
  F(GetPhysicalDeviceFeatures)              \
  F(GetPhysicalDeviceFeatures2)             \
  F(GetPhysicalDeviceMemoryProperties2)     \
  F(GetPhysicalDeviceProperties)            \
  F(GetPhysicalDeviceProperties2)           \
  F(GetPhysicalDeviceQueueFamilyProperties) \
  F(GetPipelineCacheData)                   \
  F(GetQueryPoolResults)                    \
  F(MapMemory)                              \
  F(QueueSubmit)                            \
  F(ResetEvent)                             \
  F(ResetFences)                            \
  F(UpdateDescriptorSets)                   \
  F(WaitForFences)

namespace aprhost::vulkan {

struct Api {
  VkInstance instance;
  PFN_vkGetInstanceProcAddr GetInstanceProcAddr;
#define APRH_DECLARE(name) PFN_vk##name name;
  APRH_VULKAN_FUNCTIONS(APRH_DECLARE)
#undef APRH_DECLARE
};

// The one instance. It is never destroyed, because that would unload drivers whose threads may outlive it.
// Throws kBackendUnavailable if there is no loader or no driver. [thread-safe]
const Api& vk();

// "the device was lost", "out of device memory", ...
std::string_view describe(VkResult result);

// Throws kBackendUnavailable unless `result` is a success. `action` completes "cannot ...".
void check(VkResult result, std::string_view action);

// The items of a function whose last two parameters are a count and an array.
template <class Item, class Function, class... Arguments>
std::vector<Item> enumerate(Function function, Arguments... arguments) {
  uint32_t count = 0;
  function(arguments..., &count, nullptr);
  std::vector<Item> items(count);
  if (count != 0) function(arguments..., &count, items.data());
  items.resize(count);
  return items;
}

bool has_extension(VkPhysicalDevice handle, std::string_view name);

constexpr uint64_t divide_up(uint64_t count, uint64_t size) { return (count + size - 1) / size; }
constexpr uint64_t round_up(uint64_t count, uint64_t size) { return divide_up(count, size) * size; }

}  // namespace aprhost::vulkan
