// The driver's compiled shaders, kept on disk between runs. No fault of the file is an error.
#pragma once

#include <string>

#include "aprhost/sdk/cache_file.hpp"
#include "plugins/backends/vulkan/device.hpp"

namespace aprhost::vulkan {

class PipelineCache {
 public:
  explicit PipelineCache(Device& device);

  VkPipelineCache handle() const { return cache_.get(); }
  // Replaces the file in one step, if there is anything new.
  void save() const;

 private:
  Device& device_;
  sdk::CacheFile file_;
  std::string loaded_;
  Owned<VkPipelineCache> cache_;
};

}  // namespace aprhost::vulkan
