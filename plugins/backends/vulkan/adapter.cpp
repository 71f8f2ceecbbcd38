#include "plugins/backends/vulkan/adapter.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::vulkan {
namespace {

using sdk::Status;

constexpr uint64_t kGpuTimeoutMs = 120'000;
constexpr uint64_t kSoftwareTimeoutMs = 3'600'000;

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* given = std::getenv(name);
  if (given == nullptr || *given == 0) return otherwise;
  const std::string_view text = given;
  uint64_t value = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), value);
  if (parsed.ec != std::errc() || *parsed.ptr != 0 || value == 0) {
    sdk::fail(Status::kBackendUnavailable, name, " is '", sdk::printable(text),
              "'; expected a positive integer");
  }
  return value;
}

bool is_switched_on(const char* name, bool otherwise) {
  const char* given = std::getenv(name);
  if (given == nullptr || *given == 0) return otherwise;
  const std::string_view text = given;
  if (text != "0" && text != "1")
    sdk::fail(Status::kBackendUnavailable, name, " is '", sdk::printable(text), "'; expected 0 or 1");
  return text == "1";
}

void require(bool condition, std::string_view what) {
  if (!condition) sdk::fail(Status::kBackendUnavailable, "it lacks ", what);
}

// A family without graphics does not hold up the desktop.
uint32_t compute_family(VkPhysicalDevice handle) {
  const auto families =
      enumerate<VkQueueFamilyProperties>(vk().GetPhysicalDeviceQueueFamilyProperties, handle);
  const auto merit = [](const VkQueueFamilyProperties& family) {
    return !(family.queueFlags & VK_QUEUE_COMPUTE_BIT) ? 0
           : family.queueFlags & VK_QUEUE_GRAPHICS_BIT ? 1
                                                       : 2;
  };
  const auto best = std::ranges::max_element(families, {}, merit);
  require(best != families.end() && merit(*best) != 0, "a compute queue");
  return best - families.begin();
}

void find_memory(Adapter& adapter) {
  VkPhysicalDeviceMemoryProperties2 memory = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
  vk().GetPhysicalDeviceMemoryProperties2(adapter.handle, &memory);
  adapter.memory = memory.memoryProperties;
  for (uint32_t i = 0; i < adapter.memory.memoryHeapCount; ++i) {
    const VkMemoryHeap& heap = adapter.memory.memoryHeaps[i];
    if (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT && heap.size > adapter.listing.memory_bytes) {
      adapter.heap = i;
      adapter.listing.memory_bytes = heap.size;
    }
  }
  adapter.has_budget = has_extension(adapter.handle, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
}

template <class Properties>
Properties properties_of(VkPhysicalDevice handle, VkStructureType type) {
  Properties properties = {type};
  VkPhysicalDeviceProperties2 chain = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &properties};
  vk().GetPhysicalDeviceProperties2(handle, &chain);
  return properties;
}

uint32_t count_processors(VkPhysicalDevice handle) {
  constexpr uint32_t kGuess = 32;
  if (has_extension(handle, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) {
    return properties_of<VkPhysicalDeviceShaderSMBuiltinsPropertiesNV>(
               handle, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV)
        .shaderSMCount;
  }
  if (has_extension(handle, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME)) {
    return properties_of<VkPhysicalDeviceShaderCoreProperties2AMD>(
               handle, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD)
        .activeComputeUnitCount;
  }
  return kGuess;
}

// A device with the extension has its one feature. By default they are used if they are instructions of their
// own.
bool uses_dots(VkPhysicalDevice handle) {
  const auto subgroups = properties_of<VkPhysicalDeviceSubgroupProperties>(
      handle, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES);
  const bool has_dots = has_extension(handle, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME) &&
                        subgroups.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
  const bool are_fast =
      has_dots && properties_of<VkPhysicalDeviceShaderIntegerDotProductPropertiesKHR>(
                      handle, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES_KHR)
                      .integerDotProduct4x8BitPackedSignedAccelerated;
  return is_switched_on("APRHOST_VULKAN_DOTS", are_fast) && has_dots;
}

// Throws if the device cannot run the shaders.
Adapter examine(VkPhysicalDevice handle, const VkPhysicalDeviceProperties& properties) {
  require(properties.apiVersion >= VK_API_VERSION_1_2, "Vulkan 1.2");
  VkPhysicalDeviceDriverProperties driver = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES};
  VkPhysicalDeviceVulkan11Properties more = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES,
                                             .pNext = &driver};
  VkPhysicalDeviceProperties2 chain = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                       .pNext = &more};
  vk().GetPhysicalDeviceProperties2(handle, &chain);
  require(more.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_ARITHMETIC_BIT, "subgroup arithmetic");
  require(more.subgroupSize >= 4, "subgroups of 4 or more");

  const VkPhysicalDeviceLimits& limits = properties.limits;
  const uint32_t buffers = std::min({limits.maxPerStageDescriptorStorageBuffers,
                                     limits.maxDescriptorSetStorageBuffers, limits.maxPerStageResources});
  require(buffers > kPlainBindings, sdk::concat(kPlainBindings + 1, " storage buffers for a shader"));
  VkPhysicalDeviceFeatures features = {};
  vk().GetPhysicalDeviceFeatures(handle, &features);

  const bool is_software = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  const bool is_integrated = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
  Adapter adapter = {
      .handle = handle,
      .listing = {.kind = is_software ? APRH_DEVICE_SOFTWARE : APRH_DEVICE_GPU,
                  .description = sdk::concat(sdk::printable(properties.deviceName), ", subgroups of ",
                                             more.subgroupSize),
                  .driver =
                      sdk::concat(driver.driverName, ' ', driver.driverInfo, ' ', properties.driverVersion),
                  .flags = is_integrated ? uint32_t{APRH_DEVICE_INTEGRATED} : 0},
      .properties = properties,
      .queue_family = compute_family(handle),
      .bank_limit = features.shaderStorageBufferArrayDynamicIndexing ? buffers - kPlainBindings : 1,
      .range_bytes = limits.maxStorageBufferRange,
      .allocation_bytes = more.maxMemoryAllocationSize,
      .timeout_ms = is_software ? kSoftwareTimeoutMs : kGpuTimeoutMs};
  adapter.processor_count = std::max(count_processors(handle), 1U);
  find_memory(adapter);
  return adapter;
}

// A driver may reset a device that spends 2 s on one submission. The slowest device of each kind takes a
// quarter of that.
uint64_t submission_gflop(const Adapter& adapter) {
  if (adapter.properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU)
    return adapter.matrices ? 200 : 20;
  return adapter.matrices ? 1000 : 100;
}

void apply_settings(Adapter& adapter) {
  // Every device can make a buffer of 1 GiB.
  adapter.range_bytes = std::min(adapter.range_bytes, setting("APRHOST_VULKAN_RANGE_BYTES", UINT64_MAX));
  adapter.range_bytes = std::min(adapter.range_bytes, uint64_t{1} << 30);
  adapter.memory_cap_bytes = setting("APRHOST_VULKAN_MEMORY_BYTES", UINT64_MAX);
  adapter.timeout_ms =
      std::min<uint64_t>(setting("APRHOST_VULKAN_TIMEOUT_MS", adapter.timeout_ms), UINT32_MAX);
  adapter.has_dots = uses_dots(adapter.handle);
  if (adapter.has_dots) adapter.listing.description += ", integer dot products";
  const std::optional<MatrixShape> shape = find_matrix_shape(adapter.handle);
  if (is_switched_on("APRHOST_VULKAN_MATRICES", shape && shape->is_default)) adapter.matrices = shape;
  if (adapter.matrices) adapter.listing.description += ", cooperative matrices";
  const uint64_t mflop = setting("APRHOST_VULKAN_SUBMISSION_MFLOP", submission_gflop(adapter) * 1000);
  adapter.submission_flops = std::min<uint64_t>(mflop, UINT32_MAX) * 1'000'000;
  adapter.is_profiled = is_switched_on("APRHOST_VULKAN_PROFILE", false);
  if (adapter.is_profiled && !adapter.properties.limits.timestampComputeAndGraphics)
    sdk::fail(Status::kBackendUnavailable, "APRHOST_VULKAN_PROFILE is 1, but the device has no timestamps");
}

}  // namespace

uint64_t Adapter::available_bytes() const {
  uint64_t bytes = listing.memory_bytes;
  if (has_budget) {
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 chain = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                               .pNext = &budget};
    vk().GetPhysicalDeviceMemoryProperties2(handle, &chain);
    bytes = budget.heapBudget[heap] - std::min(budget.heapBudget[heap], budget.heapUsage[heap]);
  }
  return std::min(bytes, memory_cap_bytes);
}

std::vector<Adapter> find_adapters() {
  std::vector<Adapter> adapters;
  std::vector<std::string> reasons;
  for (VkPhysicalDevice handle : enumerate<VkPhysicalDevice>(vk().EnumeratePhysicalDevices, vk().instance)) {
    VkPhysicalDeviceProperties properties = {};
    vk().GetPhysicalDeviceProperties(handle, &properties);
    try {
      adapters.push_back(examine(handle, properties));
    } catch (const sdk::Error& error) {
      reasons.push_back(sdk::concat(sdk::printable(properties.deviceName), ": ", error.what()));
      sdk::debug("vulkan: left out ", reasons.back());
    }
  }
  if (adapters.empty()) {
    sdk::fail(Status::kBackendUnavailable, reasons.empty() ? "no Vulkan device" : sdk::join(reasons, "; "));
  }
  std::ranges::stable_sort(adapters, std::greater(), [](const Adapter& adapter) {
    return std::tuple(adapter.listing.kind == APRH_DEVICE_GPU,
                      adapter.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
                      adapter.listing.memory_bytes);
  });
  for (size_t i = 0; i < adapters.size(); ++i) {
    adapters[i].listing.name = sdk::concat(i);
    apply_settings(adapters[i]);
  }
  return adapters;
}

}  // namespace aprhost::vulkan
