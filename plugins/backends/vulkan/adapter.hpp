// The physical devices that can run the shaders, and their limits.
#pragma once

#include <string>
#include <vector>

#include "aprhost/sdk/backend.hpp"
#include "plugins/backends/vulkan/matrices.hpp"

namespace aprhost::vulkan {

// A shader binds this many single buffers, and after them the banks of the cache.
constexpr uint32_t kPlainBindings = 10;

struct Adapter {
  VkPhysicalDevice handle;
  sdk::Device listing;
  VkPhysicalDeviceProperties properties;
  VkPhysicalDeviceMemoryProperties memory;
  uint32_t heap;  // The largest device-local one, which holds the model.
  uint32_t queue_family;
  bool has_budget;            // VK_EXT_memory_budget.
  uint32_t bank_limit;        // Storage buffers that a shader can choose among at run time.
  uint64_t range_bytes;       // The most that one binding may cover.
  uint64_t allocation_bytes;  // The most that one allocation may have.
  uint64_t memory_cap_bytes;
  uint64_t timeout_ms;
  uint64_t submission_flops;  // The work after which a step goes on in another submission.
  bool is_profiled;
  bool has_dots;             // Whether integer dot products are to be used.
  uint32_t processor_count;  // Multiprocessors or compute units. A guess if the driver does not say.
  std::optional<MatrixShape> matrices;  // If they are to be used.

  // What a program may still take of `heap`.
  uint64_t available_bytes() const;
};

// The best first. Throws kBackendUnavailable, with the reason, if there are none. [thread-safe]
std::vector<Adapter> find_adapters();

}  // namespace aprhost::vulkan
