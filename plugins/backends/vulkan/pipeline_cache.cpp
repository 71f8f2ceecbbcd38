#include "plugins/backends/vulkan/pipeline_cache.hpp"

#include "aprhost/sdk/log.hpp"

namespace aprhost::vulkan {
namespace {

sdk::CacheFile shader_file(const VkPhysicalDeviceProperties& properties) {
  return {"vulkan", sdk::concat(properties.vendorID, ' ', properties.deviceID, ' ',
                                sdk::join(properties.pipelineCacheUUID))};
}

}  // namespace

// Drivers trust the data, and see it only if it is intact.
PipelineCache::PipelineCache(Device& device)
    : device_(device),
      file_(shader_file(device.adapter().properties)),
      loaded_(file_.read().value_or("")),
      cache_(device.make(vk().CreatePipelineCache, vk().DestroyPipelineCache,
                         {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                          .initialDataSize = loaded_.size(),
                          .pInitialData = loaded_.data()},
                         "make a pipeline cache")) {
  if (!loaded_.empty()) sdk::debug("vulkan: read compiled shaders from ", file_.path());
}

void PipelineCache::save() const {
  size_t size = 0;
  if (vk().GetPipelineCacheData(device_.handle(), handle(), &size, nullptr) != VK_SUCCESS) return;
  std::string data(size, 0);
  if (vk().GetPipelineCacheData(device_.handle(), handle(), &size, data.data()) != VK_SUCCESS) return;
  data.resize(size);
  if (data != loaded_) file_.write(data);
}

}  // namespace aprhost::vulkan
