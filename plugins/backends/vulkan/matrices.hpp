// Cooperative matrices, with which a subgroup multiplies tiles of f16 on a GPU's matrix units.
#pragma once

#include <optional>

#include "plugins/backends/vulkan/api.hpp"

namespace aprhost::vulkan {

// m x k times k x n, with float32 sums.
struct MatrixShape {
  uint32_t m, n, k;
  uint32_t subgroup_size;
  bool is_default;  // Whether this driver is expected to be faster with them.
  // Whether it also has 16 x 16 times 16 x 8, and keeps the latter in registers as
  // shaders/multiply_halves.comp describes. Vulkan leaves that open, but NVIDIA's instructions fix it.
  bool has_known_order = false;
};

// The best that the device has and the shaders can use. None if the plugin was built with
// tools that do not know them.
std::optional<MatrixShape> find_matrix_shape(VkPhysicalDevice handle);

// Makes a device with `info`, and with the extensions and features that the matrices need.
VkResult create_device_with_matrices(VkPhysicalDevice handle, VkDeviceCreateInfo info, VkDevice* device);

}  // namespace aprhost::vulkan
