#include "plugins/backends/vulkan/matrices.hpp"

#include <algorithm>

namespace aprhost::vulkan {

#ifdef APRHOST_VULKAN_MATRICES

namespace {

constexpr const char* kExtensions[] = {VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME,
                                       VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME};

// A chain that starts at `core`, with all that is needed switched on.
struct Features {
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR,
      .cooperativeMatrix = VK_TRUE};
  VkPhysicalDeviceSubgroupSizeControlFeatures subgroups = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES, &matrices, VK_TRUE, VK_TRUE};
  VkPhysicalDeviceVulkan12Features core = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                           .pNext = &subgroups,
                                           .shaderFloat16 = VK_TRUE,
                                           .vulkanMemoryModel = VK_TRUE,
                                           .vulkanMemoryModelDeviceScope = VK_TRUE};
};

bool has_features(VkPhysicalDevice handle) {
  if (!std::ranges::all_of(kExtensions, [&](const char* name) { return has_extension(handle, name); }))
    return false;
  Features has;
  VkPhysicalDeviceFeatures2 chain = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &has.core};
  vk().GetPhysicalDeviceFeatures2(handle, &chain);
  return has.matrices.cooperativeMatrix && has.subgroups.subgroupSizeControl &&
         has.subgroups.computeFullSubgroups && has.core.shaderFloat16 && has.core.vulkanMemoryModel &&
         has.core.vulkanMemoryModelDeviceScope;
}

bool is_usable(const VkCooperativeMatrixPropertiesKHR& shape, uint32_t subgroup_size) {
  const auto fits = [](uint32_t size) { return size == 8 || size == 16; };
  return shape.AType == VK_COMPONENT_TYPE_FLOAT16_KHR && shape.BType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
         shape.CType == VK_COMPONENT_TYPE_FLOAT32_KHR && shape.ResultType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
         !shape.saturatingAccumulation && shape.scope == VK_SCOPE_SUBGROUP_KHR && fits(shape.MSize) &&
         fits(shape.NSize) && fits(shape.KSize) && std::max(shape.MSize, shape.NSize) <= subgroup_size;
}

// AMD's own drivers offer matrices also on GPUs that have no units for them, and llama.cpp reports that
// Intel's GPUs before Xe2, whose subgroups go down to 8, are slower with them.
bool is_default(VkDriverId driver, uint32_t least_subgroup_size) {
  if (driver == VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA) return least_subgroup_size >= 16;
  return driver == VK_DRIVER_ID_NVIDIA_PROPRIETARY || driver == VK_DRIVER_ID_MESA_RADV;
}

}  // namespace

std::optional<MatrixShape> find_matrix_shape(VkPhysicalDevice handle) {
  if (!has_features(handle)) return std::nullopt;
  VkPhysicalDeviceSubgroupSizeControlProperties sizes = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
  VkPhysicalDeviceSubgroupProperties subgroups = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES,
                                                  &sizes};
  VkPhysicalDeviceDriverProperties driver = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES, &subgroups};
  VkPhysicalDeviceProperties2 chain = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &driver};
  vk().GetPhysicalDeviceProperties2(handle, &chain);
  const uint32_t subgroup_size = std::clamp(32U, sizes.minSubgroupSize, sizes.maxSubgroupSize);
  const VkPhysicalDeviceLimits& limits = chain.properties.limits;
  constexpr VkSubgroupFeatureFlags kOperations =
      VK_SUBGROUP_FEATURE_SHUFFLE_BIT | VK_SUBGROUP_FEATURE_VOTE_BIT;
  if ((subgroups.supportedOperations & kOperations) != kOperations ||
      !(sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) || subgroup_size > 64 ||
      sizes.maxComputeWorkgroupSubgroups * uint64_t{subgroup_size} < 256 ||
      std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]) < 256 ||
      limits.maxComputeSharedMemorySize < 32768) {
    return std::nullopt;
  }

  const auto list = reinterpret_cast<PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>(
      vk().GetInstanceProcAddr(vk().instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  uint32_t count = 0;
  if (list == nullptr || list(handle, &count, nullptr) != VK_SUCCESS) return std::nullopt;
  std::vector<VkCooperativeMatrixPropertiesKHR> shapes(count,
                                                       {VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR});
  check(list(handle, &count, shapes.data()), "list the device's matrices");
  std::optional<MatrixShape> best;
  for (const VkCooperativeMatrixPropertiesKHR& shape : shapes) {
    if (is_usable(shape, subgroup_size) &&
        (!best || shape.MSize * shape.NSize * shape.KSize > best->m * best->n * best->k))
      best = {shape.MSize, shape.NSize, shape.KSize, subgroup_size,
              is_default(driver.driverID, sizes.minSubgroupSize)};
  }
  const auto is_narrow = [&](const VkCooperativeMatrixPropertiesKHR& shape) {
    return is_usable(shape, subgroup_size) && shape.MSize == 16 && shape.NSize == 8 && shape.KSize == 16;
  };
  if (best && driver.driverID == VK_DRIVER_ID_NVIDIA_PROPRIETARY && subgroup_size == 32)
    best->has_known_order = std::ranges::any_of(shapes, is_narrow);
  return best;
}

VkResult create_device_with_matrices(VkPhysicalDevice handle, VkDeviceCreateInfo info, VkDevice* device) {
  std::vector names(std::begin(kExtensions), std::end(kExtensions));
  names.insert(names.end(), info.ppEnabledExtensionNames,
               info.ppEnabledExtensionNames + info.enabledExtensionCount);
  Features features;
  features.matrices.pNext = const_cast<void*>(info.pNext);
  info.pNext = &features.core;
  info.enabledExtensionCount = names.size();
  info.ppEnabledExtensionNames = names.data();
  return vk().CreateDevice(handle, &info, nullptr, device);
}

#else

std::optional<MatrixShape> find_matrix_shape(VkPhysicalDevice) { return std::nullopt; }

VkResult create_device_with_matrices(VkPhysicalDevice, VkDeviceCreateInfo, VkDevice*) {
  return VK_ERROR_EXTENSION_NOT_PRESENT;
}

#endif

}  // namespace aprhost::vulkan
