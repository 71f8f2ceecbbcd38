// The shaders, specialised for the programs on a device.
#pragma once

#include <map>
#include <vector>

#include "plugins/backends/vulkan/device.hpp"

namespace aprhost::vulkan {

// The files in shaders/.
enum class Shader {
  kAttend,
  kAttendHalves,
  kBlend,
  kChoose,
  kCombine,
  kConvolve,
  kCopy,
  kDelta,
  kDeltaNorm,
  kDeltaPrepare,
  kDeltaScan,
  kDotBytes,
  kDotFloats,
  kGates,
  kGroup,
  kLookup,
  kMultiplyHalves,
  kMultiplyTiles,
  kNorm,
  kRope,
  kRound,
  kStore,
  kTop,
};

constexpr uint32_t kArgumentBytes = 96;

class Pipelines;

struct Pipeline {
  const Pipelines* owner = nullptr;
  Owned<VkPipeline> handle;
  std::string name;  // With its constants.
};

// All pipelines have one layout: kPlainBindings buffers, an array of the cache's banks, and push constants.
class Pipelines {
 public:
  explicit Pipelines(uint32_t bank_count) : bank_count_(bank_count) {}

  // The result lives as long as this object, and can be used after `create`. Constant i has the id i.
  const Pipeline* request(Shader shader, const std::vector<uint32_t>& constants = {});
  // Always with the same device.
  void create(Device& device, unsigned thread_count);

  uint32_t bank_count() const { return bank_count_; }
  VkDescriptorSetLayout set_layout() const { return set_layout_.get(); }
  VkPipelineLayout layout() const { return layout_.get(); }

 private:
  void create_layouts(Device& device);
  Owned<VkPipeline> compile(Device& device, Shader shader, const std::vector<uint32_t>& constants,
                            VkPipelineCache cache);

  uint32_t bank_count_;
  Owned<VkDescriptorSetLayout> set_layout_;
  Owned<VkPipelineLayout> layout_;
  std::map<std::pair<Shader, std::vector<uint32_t>>, Pipeline> pipelines_;
};

}  // namespace aprhost::vulkan
