#include "plugins/backends/vulkan/pipelines.hpp"

#include <span>

#include "aprhost/sdk/text.hpp"
#include "aprhost/sdk/threads.hpp"
#include "plugins/backends/vulkan/pipeline_cache.hpp"

namespace aprhost::vulkan {
namespace {

constexpr uint32_t kAttend[] = {
#include "attend.spv.inc"
};
constexpr uint32_t kAttendHalves[] = {
#ifdef APRHOST_VULKAN_MATRICES
#include "attend_halves.spv.inc"
#else
    0
#endif
};
constexpr uint32_t kBlend[] = {
#include "blend.spv.inc"
};
constexpr uint32_t kChoose[] = {
#include "choose.spv.inc"
};
constexpr uint32_t kCombine[] = {
#include "combine.spv.inc"
};
constexpr uint32_t kConvolve[] = {
#include "convolve.spv.inc"
};
constexpr uint32_t kCopy[] = {
#include "copy.spv.inc"
};
constexpr uint32_t kDelta[] = {
#include "delta.spv.inc"
};
constexpr uint32_t kDeltaNorm[] = {
#include "delta_norm.spv.inc"
};
constexpr uint32_t kDeltaPrepare[] = {
#include "delta_prepare.spv.inc"
};
constexpr uint32_t kDeltaScan[] = {
#include "delta_scan.spv.inc"
};
constexpr uint32_t kDotBytes[] = {
#include "dot_bytes.spv.inc"
};
constexpr uint32_t kDotFloats[] = {
#include "dot_floats.spv.inc"
};
constexpr uint32_t kGates[] = {
#include "gates.spv.inc"
};
constexpr uint32_t kGroup[] = {
#include "group.spv.inc"
};
constexpr uint32_t kLookup[] = {
#include "lookup.spv.inc"
};
constexpr uint32_t kMultiplyHalves[] = {
#ifdef APRHOST_VULKAN_MATRICES
#include "multiply_halves.spv.inc"
#else
    0
#endif
};
constexpr uint32_t kMultiplyTiles[] = {
#include "multiply_tiles.spv.inc"
};
constexpr uint32_t kNorm[] = {
#include "norm.spv.inc"
};
constexpr uint32_t kRope[] = {
#include "rope.spv.inc"
};
constexpr uint32_t kRound[] = {
#include "round.spv.inc"
};
constexpr uint32_t kStore[] = {
#include "store.spv.inc"
};
constexpr uint32_t kTop[] = {
#include "top.spv.inc"
};

// In the order of Shader.
constexpr std::pair<std::string_view, std::span<const uint32_t>> kCode[] = {
    {"attend", kAttend},
    {"attend_halves", kAttendHalves},
    {"blend", kBlend},
    {"choose", kChoose},
    {"combine", kCombine},
    {"convolve", kConvolve},
    {"copy", kCopy},
    {"delta", kDelta},
    {"delta_norm", kDeltaNorm},
    {"delta_prepare", kDeltaPrepare},
    {"delta_scan", kDeltaScan},
    {"dot_bytes", kDotBytes},
    {"dot_floats", kDotFloats},
    {"gates", kGates},
    {"group", kGroup},
    {"lookup", kLookup},
    {"multiply_halves", kMultiplyHalves},
    {"multiply_tiles", kMultiplyTiles},
    {"norm", kNorm},
    {"rope", kRope},
    {"round", kRound},
    {"store", kStore},
    {"top", kTop},
};

}  // namespace

void Pipelines::create_layouts(Device& device) {
  VkDescriptorSetLayoutBinding bindings[kPlainBindings + 1];
  for (uint32_t i = 0; i <= kPlainBindings; ++i) {
    bindings[i] = {i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, i < kPlainBindings ? 1 : bank_count_,
                   VK_SHADER_STAGE_COMPUTE_BIT};
  }
  set_layout_ = device.make(vk().CreateDescriptorSetLayout, vk().DestroyDescriptorSetLayout,
                            {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                             .bindingCount = kPlainBindings + 1,
                             .pBindings = bindings},
                            "lay out the shaders' buffers");
  VkDescriptorSetLayout set = set_layout();
  const VkPushConstantRange arguments = {VK_SHADER_STAGE_COMPUTE_BIT, 0, kArgumentBytes};
  layout_ = device.make(vk().CreatePipelineLayout, vk().DestroyPipelineLayout,
                        {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                         .setLayoutCount = 1,
                         .pSetLayouts = &set,
                         .pushConstantRangeCount = 1,
                         .pPushConstantRanges = &arguments},
                        "lay out the shaders' arguments");
}

const Pipeline* Pipelines::request(Shader shader, const std::vector<uint32_t>& constants) {
  Pipeline& pipeline = pipelines_[{shader, constants}];
  if (pipeline.owner == nullptr) {
    pipeline.owner = this;
    pipeline.name =
        sdk::concat(kCode[static_cast<size_t>(shader)].first, '(', sdk::join(constants, ","), ')');
  }
  return &pipeline;
}

void Pipelines::create(Device& device, unsigned thread_count) {
  if (layout_ == nullptr) create_layouts(device);
  std::vector<decltype(pipelines_)::value_type*> missing;
  for (auto& entry : pipelines_) {
    if (entry.second.handle == nullptr) missing.push_back(&entry);
  }
  if (missing.empty()) return;
  PipelineCache cache(device);
  sdk::parallel_for(missing.size(), thread_count, [&](uint64_t index) {
    auto& [key, pipeline] = *missing[index];
    pipeline.handle = compile(device, key.first, key.second, cache.handle());
  });
  cache.save();
}

Owned<VkPipeline> Pipelines::compile(Device& device, Shader shader, const std::vector<uint32_t>& constants,
                                     VkPipelineCache cache) {
  const std::span<const uint32_t> code = kCode[static_cast<size_t>(shader)].second;
  const Owned<VkShaderModule> module = device.make(vk().CreateShaderModule, vk().DestroyShaderModule,
                                                   {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                                    .codeSize = code.size_bytes(),
                                                    .pCode = code.data()},
                                                   "load a shader");
  std::vector<VkSpecializationMapEntry> entries(constants.size());
  for (uint32_t i = 0; i < entries.size(); ++i) entries[i] = {i, i * 4, sizeof(uint32_t)};
  const VkSpecializationInfo specialization = {static_cast<uint32_t>(entries.size()), entries.data(),
                                               constants.size() * sizeof(uint32_t), constants.data()};
  VkComputePipelineCreateInfo info = {.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                                .module = module.get(),
                                                .pName = "main",
                                                .pSpecializationInfo = &specialization},
                                      .layout = layout()};
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT subgroups = {
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT};
  if (const auto& matrices = device.adapter().matrices;
      matrices && (shader == Shader::kMultiplyHalves || shader == Shader::kAttendHalves)) {
    subgroups.requiredSubgroupSize = matrices->subgroup_size;
    info.stage.pNext = &subgroups;
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
  }
  VkPipeline pipeline = VK_NULL_HANDLE;
  check(vk().CreateComputePipelines(device.handle(), cache, 1, &info, nullptr, &pipeline),
        "compile a shader");
  return device.own(pipeline, vk().DestroyPipeline);
}

}  // namespace aprhost::vulkan
