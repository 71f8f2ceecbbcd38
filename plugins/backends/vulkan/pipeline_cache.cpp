// The file is a hash and then the driver's data. Drivers trust that data, so they see it only if it is
// intact.
#include "plugins/backends/vulkan/pipeline_cache.hpp"

#include <xxhash.h>

#include <cstdlib>
#include <filesystem>

#include "aprhost/sdk/file_draft.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/mapped_file.hpp"

namespace aprhost::vulkan {
namespace {

constexpr size_t kHashBytes = sizeof(XXH64_hash_t);

std::string hash_of(std::string_view data) {
  const XXH64_hash_t hash = XXH3_64bits(data.data(), data.size());
  return {reinterpret_cast<const char*>(&hash), sizeof hash};
}

std::string path_for(const VkPhysicalDeviceProperties& properties) {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  const bool has_cache = cache != nullptr && *cache == '/';
  if (!has_cache && (home == nullptr || *home == 0)) return {};
  return sdk::concat(has_cache ? cache : home, has_cache ? "" : "/.cache", "/aprhost/vulkan/",
                     properties.vendorID, '-', properties.deviceID, '-',
                     XXH3_64bits(properties.pipelineCacheUUID, VK_UUID_SIZE), ".bin");
}

std::string read_intact(const std::string& path) {
  try {
    const auto file = sdk::MappedFile::open(path);
    const std::string_view data = file->content().substr(std::min(kHashBytes, file->size()));
    if (file->content().starts_with(hash_of(data))) {
      sdk::debug("vulkan: read compiled shaders from ", path);
      return std::string(data);
    }
    sdk::debug("vulkan: ignored the damaged ", path);
  } catch (const sdk::Error& error) {
    sdk::debug("vulkan: no compiled shaders: ", error.what());
  }
  return {};
}

}  // namespace

PipelineCache::PipelineCache(Device& device)
    : device_(device),
      path_(path_for(device.adapter().properties)),
      loaded_(path_.empty() ? "" : read_intact(path_)),
      cache_(device.make(vk().CreatePipelineCache, vk().DestroyPipelineCache,
                         {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                          .initialDataSize = loaded_.size(),
                          .pInitialData = loaded_.data()},
                         "make a pipeline cache")) {}

void PipelineCache::save() const {
  size_t size = 0;
  if (path_.empty() || vk().GetPipelineCacheData(device_.handle(), handle(), &size, nullptr) != VK_SUCCESS)
    return;
  std::string data(size, 0);
  if (vk().GetPipelineCacheData(device_.handle(), handle(), &size, data.data()) != VK_SUCCESS) return;
  data.resize(size);
  if (data == loaded_) return;
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(path_).parent_path(), ignored);
  try {
    sdk::replace_file(path_, hash_of(data) + data);
  } catch (const sdk::Error& error) {
    sdk::debug("vulkan: cannot write ", path_, ": ", error.what());
  }
}

}  // namespace aprhost::vulkan
