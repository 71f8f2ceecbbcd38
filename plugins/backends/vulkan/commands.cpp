#include "plugins/backends/vulkan/commands.hpp"

#include <algorithm>
#include <utility>

#include "aprhost/sdk/text.hpp"

namespace aprhost::vulkan {
namespace {

constexpr uint32_t kPoolSets = 128;
// A barrier now and then keeps the search for conflicts short.
constexpr size_t kMostUnfinished = 256;

// What a slow device computes while it writes a byte.
constexpr uint64_t kByteFlops = 4;

// Some drivers flush more caches, or wait for other engines, if a barrier also covers copies.
void record_shader_barrier(VkCommandBuffer commands) {
  const VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                   .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
                                   .dstAccessMask = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
  vk().CmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                          VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

}  // namespace

void Commands::order(std::span<const Binding> accesses, bool is_copy) {
  const auto conflicts = [&](const Binding& earlier) {
    return std::ranges::any_of(accesses, [&](const Binding& access) {
      return (access.is_written || earlier.is_written) && access.region.overlaps(earlier.region);
    });
  };
  if (unfinished_.size() > kMostUnfinished || (is_copy && !admits_copies_) ||
      std::ranges::any_of(unfinished_, conflicts)) {
    if (stopwatch_) stopwatch_->lap(commands_.handle);
    admits_copies_ = is_copy || has_unfinished_copy_;
    if (admits_copies_) {
      record_barrier(commands_.handle);
    } else {
      record_shader_barrier(commands_.handle);
    }
    unfinished_.clear();
    has_unfinished_copy_ = false;
  }
  has_unfinished_copy_ |= is_copy;
  unfinished_.insert(unfinished_.end(), accesses.begin(), accesses.end());
}

VkDescriptorSet Commands::make_set(const Pipelines& pipelines) {
  if (sets_left_ == 0) {
    const VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                       kPoolSets * (kPlainBindings + pipelines.bank_count())};
    pools_.push_back(device_.make(vk().CreateDescriptorPool, vk().DestroyDescriptorPool,
                                  {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                   .maxSets = kPoolSets,
                                   .poolSizeCount = 1,
                                   .pPoolSizes = &size},
                                  "record commands"));
    sets_left_ = kPoolSets;
  }
  --sets_left_;
  VkDescriptorSetLayout layout = pipelines.set_layout();
  const VkDescriptorSetAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                            .descriptorPool = pools_.back().get(),
                                            .descriptorSetCount = 1,
                                            .pSetLayouts = &layout};
  VkDescriptorSet set = VK_NULL_HANDLE;
  check(vk().AllocateDescriptorSets(device_.handle(), &info, &set), "record commands");
  return set;
}

void Commands::bind(const Pipeline& pipeline, std::span<const Binding> bindings,
                    std::span<const std::byte> arguments) {
  VkDescriptorSet set = make_set(*pipeline.owner);
  for (const Binding& binding : bindings) {
    const Region& region = binding.region;
    if (region.bytes > device_.adapter().range_bytes) {
      sdk::fail(sdk::Status::kBackendUnavailable, "a shader would read ", region.bytes,
                " bytes of one buffer; the device allows ", device_.adapter().range_bytes);
    }
    const uint32_t index = std::min(binding.index, kPlainBindings);
    const VkDescriptorBufferInfo buffer = {region.buffer->handle.get(), region.offset, region.bytes};
    const VkWriteDescriptorSet write = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                        .dstSet = set,
                                        .dstBinding = index,
                                        .dstArrayElement = binding.index - index,
                                        .descriptorCount = 1,
                                        .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                        .pBufferInfo = &buffer};
    vk().UpdateDescriptorSets(device_.handle(), 1, &write, 0, nullptr);
  }
  order(bindings, false);
  VkPipelineLayout layout = pipeline.owner->layout();
  vk().CmdBindPipeline(commands_.handle, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.handle.get());
  vk().CmdBindDescriptorSets(commands_.handle, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &set, 0,
                             nullptr);
  vk().CmdPushConstants(commands_.handle, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, arguments.size(),
                        arguments.data());
}

void Commands::launch(const Pipeline& pipeline, Groups groups) {
  for (size_t i = 0; i < groups.size(); ++i) {
    if (const uint32_t limit = device_.limits().maxComputeWorkGroupCount[i]; groups[i] > limit) {
      sdk::fail(sdk::Status::kBackendUnavailable, "a shader would need ", groups[i],
                " workgroups in a row; the device allows ", limit);
    }
  }
  vk().CmdDispatch(commands_.handle, groups[0], groups[1], groups[2]);
  if (stopwatch_) stopwatch_->note(sdk::concat(pipeline.name, ' ', sdk::join(groups, "x")));
}

void Commands::copy(const Region& from, const Region& to) {
  order(std::array{Binding{0, from}, Binding{0, to, kWritten}}, true);
  const VkBufferCopy copy = {from.offset, to.offset, from.bytes};
  vk().CmdCopyBuffer(commands_.handle, from.buffer->handle.get(), to.buffer->handle.get(), 1, &copy);
  if (stopwatch_) stopwatch_->note("copy");
}

void Commands::copy(const Pipeline* pipeline, const Region& from, const Region& to) {
  constexpr uint64_t kGroupWords = 128;
  const uint64_t most_bytes = std::max<uint64_t>(device_.adapter().range_bytes / kAlignment, 1) * kAlignment;
  for (uint64_t done = 0; done < from.bytes; done += most_bytes) {
    const uint64_t bytes = std::min(most_bytes, from.bytes - done);
    const auto words = static_cast<uint32_t>(bytes / sizeof(uint32_t));
    dispatch(pipeline, {{0, from.part(done, bytes)}, {1, to.part(done, bytes), kWritten}}, words,
             {std::min<uint64_t>(divide_up(words, kGroupWords), device_.limits().maxComputeWorkGroupCount[0]),
              1, 1});
  }
}

void Commands::clear(const Region& region) {
  spend(kByteFlops * region.bytes);
  order(std::array{Binding{0, region, kWritten}}, true);
  vk().CmdFillBuffer(commands_.handle, region.buffer->handle.get(), region.offset, region.bytes, 0);
}

void Commands::spend(uint64_t flops) {
  if (flops_ != 0 && flops_ + flops > device_.adapter().submission_flops) cut();
  flops_ += flops;
}

void Commands::end_part() {
  if (stopwatch_) stopwatch_->lap(commands_.handle);
  check(vk().EndCommandBuffer(commands_.handle), "record commands");
  parts_.push_back(commands_.handle);
}

void Commands::cut() {
  end_part();
  earlier_.push_back(std::exchange(commands_, device_.begin_commands()));
  flops_ = 0;
  admits_copies_ = true;
  has_unfinished_copy_ = false;
  unfinished_.clear();
}

void Commands::run() {
  if (!is_ended_) end_part();
  is_ended_ = true;
  device_.run(parts_);
  if (stopwatch_) stopwatch_->report();
}

}  // namespace aprhost::vulkan
