// Stands in for the Vulkan loader, in front of the real one, and behaves as APRHOST_MOCK_VULKAN says:
//
//   gpu          a discrete GPU: memory that the host cannot map, a budget, and limits at or below the least
//   old          a device of Vulkan 1.1
//   no-barriers  drops every barrier
//   leaky        destroys no buffer
//   lost N       submission N reports a lost device
//   skipped N    submission N signals its fence and does nothing else
//   late N       the first wait for submission N times out
//   full N       allocation N fails
//   refused N    submission N finds no memory
//
// At exit it prints its counts on stderr.
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <set>
#include <string>
#include <utility>

namespace {

constexpr uint32_t kMostGroups = 24;
constexpr VkDeviceSize kGiB = 1 << 30;

struct Counts {
  int submissions = 0;
  int recordings = 0;
  int allocations = 0;
  int devices = 0;
  int most_devices = 0;
  VkDeviceSize last_readback = 0;

  ~Counts() {
    std::fprintf(
        stderr,
        "mock: submissions=%d recordings=%d allocations=%d devices=%d most_devices=%d last_readback=%lu\n",
        submissions, recordings, allocations, devices, most_devices, last_readback);
  }
} counts;

std::set<VkDeviceMemory> unmappable;

bool is(const std::string& behaviour) {
  const char* setting = std::getenv("APRHOST_MOCK_VULKAN");
  return setting != nullptr && behaviour == setting;
}
bool is(const std::string& behaviour, int count) { return is(behaviour + ' ' + std::to_string(count)); }

void require(bool condition, const char* problem) {
  if (condition) return;
  std::fprintf(stderr, "mock: %s\n", problem);
  std::abort();
}

// The real function that `kMock` stands in for.
template <auto kMock>
decltype(kMock) real = nullptr;

void properties(VkPhysicalDevice device, VkPhysicalDeviceProperties* out) {
  real<properties>(device, out);
  if (is("old")) out->apiVersion = VK_API_VERSION_1_1;
  if (!is("gpu")) return;
  out->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  out->limits.maxComputeSharedMemorySize = 16384;
  out->limits.maxPerStageDescriptorStorageBuffers = 36;
  std::fill_n(out->limits.maxComputeWorkGroupCount, 3, kMostGroups);
}

VkResult extensions(VkPhysicalDevice device, const char* layer, uint32_t* count, VkExtensionProperties* out) {
  if (!is("gpu")) return real<extensions>(device, layer, count, out);
  *count = 1;
  if (out != nullptr) *out = {VK_EXT_MEMORY_BUDGET_EXTENSION_NAME, 1};
  return VK_SUCCESS;
}

// Of the device's 8 GiB, others use all but 32 MiB.
void memory_properties(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties2* out) {
  if (!is("gpu")) return real<memory_properties>(device, out);
  out->memoryProperties = {
      .memoryTypeCount = 2,
      .memoryTypes = {{VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT, 0},
                      {VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 1}},
      .memoryHeapCount = 2,
      .memoryHeaps = {{16 * kGiB, 0}, {8 * kGiB, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}}};
  if (auto* budget = static_cast<VkPhysicalDeviceMemoryBudgetPropertiesEXT*>(out->pNext)) {
    budget->heapBudget[1] = kGiB + (32 << 20);
    budget->heapUsage[1] = kGiB;
  }
}

void requirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements* out) {
  real<requirements>(device, buffer, out);
  if (is("gpu")) out->memoryTypeBits = 3;
}

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info, const VkAllocationCallbacks* allocator,
                  VkDeviceMemory* out) {
  if (is("full", ++counts.allocations)) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  VkMemoryAllocateInfo plain = *info;
  plain.memoryTypeIndex = 0;
  const VkResult result = real<allocate>(device, &plain, allocator, out);
  unmappable.erase(*out);
  if (info->memoryTypeIndex == 1) unmappable.insert(*out);
  return result;
}

VkResult map(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size,
             VkMemoryMapFlags flags, void** out) {
  require(!unmappable.contains(memory), "device memory was mapped");
  return real<map>(device, memory, offset, size, flags, out);
}

VkResult create_device(VkPhysicalDevice device, const VkDeviceCreateInfo* info,
                       const VkAllocationCallbacks* allocator, VkDevice* out) {
  counts.most_devices = std::max(counts.most_devices, ++counts.devices);
  VkDeviceCreateInfo plain = *info;
  if (is("gpu")) plain.enabledExtensionCount = 0;
  return real<create_device>(device, &plain, allocator, out);
}

void destroy_device(VkDevice device, const VkAllocationCallbacks* allocator) {
  --counts.devices;
  real<destroy_device>(device, allocator);
}

void destroy_buffer(VkDevice device, VkBuffer buffer, const VkAllocationCallbacks* allocator) {
  if (!is("leaky")) real<destroy_buffer>(device, buffer, allocator);
}

VkResult begin(VkCommandBuffer commands, const VkCommandBufferBeginInfo* info) {
  ++counts.recordings;
  counts.last_readback = 0;
  return real<begin>(commands, info);
}

void dispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
  require(!is("gpu") || std::max({x, y, z}) <= kMostGroups, "too many workgroups");
  real<dispatch>(commands, x, y, z);
}

// A step copies nothing but whole logits to the host.
void copy(VkCommandBuffer commands, VkBuffer from, VkBuffer to, uint32_t count, const VkBufferCopy* regions) {
  counts.last_readback = regions->size;
  real<copy>(commands, from, to, count, regions);
}

void barrier(VkCommandBuffer commands, VkPipelineStageFlags from, VkPipelineStageFlags to,
             VkDependencyFlags flags, uint32_t count, const VkMemoryBarrier* barriers, uint32_t buffer_count,
             const VkBufferMemoryBarrier* buffers, uint32_t image_count, const VkImageMemoryBarrier* images) {
  if (is("no-barriers")) return;
  real<barrier>(commands, from, to, flags, count, barriers, buffer_count, buffers, image_count, images);
}

VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo* infos, VkFence fence) {
  if (is("lost", ++counts.submissions)) return VK_ERROR_DEVICE_LOST;
  if (is("refused", counts.submissions)) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  return real<submit>(queue, is("skipped", counts.submissions) ? 0 : count, infos, fence);
}

VkResult wait(VkDevice device, uint32_t count, const VkFence* fences, VkBool32 all, uint64_t timeout) {
  static bool was_late = false;
  if (is("late", counts.submissions) && !std::exchange(was_late, true)) return VK_TIMEOUT;
  return real<wait>(device, count, fences, all, timeout);
}

template <auto kMock>
void replace(const char* name, const char* wanted, PFN_vkVoidFunction& function) {
  if (std::strcmp(name, wanted) != 0) return;
  real<kMock> = reinterpret_cast<decltype(kMock)>(function);
  function = reinterpret_cast<PFN_vkVoidFunction>(kMock);
}

}  // namespace

extern "C" __attribute__((visibility("default"))) PFN_vkVoidFunction vkGetInstanceProcAddr(
    VkInstance instance, const char* name) {
  static const auto kFind = reinterpret_cast<PFN_vkGetInstanceProcAddr>(
      dlsym(dlopen(APRHOST_VULKAN_LOADER, RTLD_NOW | RTLD_LOCAL), "vkGetInstanceProcAddr"));
  PFN_vkVoidFunction function = kFind(instance, name);
  replace<properties>(name, "vkGetPhysicalDeviceProperties", function);
  replace<extensions>(name, "vkEnumerateDeviceExtensionProperties", function);
  replace<memory_properties>(name, "vkGetPhysicalDeviceMemoryProperties2", function);
  replace<requirements>(name, "vkGetBufferMemoryRequirements", function);
  replace<allocate>(name, "vkAllocateMemory", function);
  replace<map>(name, "vkMapMemory", function);
  replace<create_device>(name, "vkCreateDevice", function);
  replace<destroy_device>(name, "vkDestroyDevice", function);
  replace<destroy_buffer>(name, "vkDestroyBuffer", function);
  replace<begin>(name, "vkBeginCommandBuffer", function);
  replace<dispatch>(name, "vkCmdDispatch", function);
  replace<copy>(name, "vkCmdCopyBuffer", function);
  replace<barrier>(name, "vkCmdPipelineBarrier", function);
  replace<submit>(name, "vkQueueSubmit", function);
  replace<wait>(name, "vkWaitForFences", function);
  return function;
}
