// Records commands, with a barrier only where one touches what an unfinished one writes or reads.
#pragma once

#include <array>
#include <cstring>
#include <optional>
#include <span>

#include "plugins/backends/vulkan/memory.hpp"
#include "plugins/backends/vulkan/pipelines.hpp"
#include "plugins/backends/vulkan/profile.hpp"

namespace aprhost::vulkan {

struct Binding {
  uint32_t index;  // The banks of the cache count on from kPlainBindings.
  Region region;
  bool is_written = false;
};

constexpr bool kWritten = true;

using Groups = std::array<uint64_t, 3>;

class Commands {
 public:
  explicit Commands(Device& device) : device_(device), commands_(device.begin_commands()) {}

  // Before any command. Each run will count as a step of `row_count` rows.
  void time(Profile& profile, uint32_t row_count) {
    stopwatch_.emplace(device_, profile, row_count, commands_.handle);
  }

  // `Arguments` mirrors the shader's push constants. Throws if a limit of the device is passed.
  template <class Arguments>
  void dispatch(const Pipeline* pipeline, const std::vector<Binding>& bindings, const Arguments& arguments,
                Groups groups) {
    static_assert(sizeof arguments <= kArgumentBytes);
    std::array<std::byte, kArgumentBytes> bytes = {};
    std::memcpy(bytes.data(), &arguments, sizeof arguments);
    bind(*pipeline, bindings, bytes);
    launch(*pipeline, groups);
  }
  void copy(const Region& from, const Region& to);
  // The same by a shader, which is Shader::kCopy. Both regions must be aligned for binding.
  void copy(const Pipeline* pipeline, const Region& from, const Region& to);
  void clear(const Region& region);
  // Announces work, and starts another submission for it if this one would take too long with it.
  void spend(uint64_t flops);
  // What follows is a submission of its own.
  void cut();

  // Runs the commands and waits. Nothing more can be recorded, but they can run again.
  void run();

 private:
  void bind(const Pipeline& pipeline, std::span<const Binding> bindings,
            std::span<const std::byte> arguments);
  void launch(const Pipeline& pipeline, Groups groups);
  void end_part();
  void order(std::span<const Binding> accesses, bool is_copy);
  VkDescriptorSet make_set(const Pipelines& pipelines);

  Device& device_;
  std::vector<Owned<VkDescriptorPool>> pools_;
  std::vector<CommandBuffer> earlier_;
  CommandBuffer commands_;
  std::vector<VkCommandBuffer> parts_;  // Those that have ended.
  uint32_t sets_left_ = 0;
  std::vector<Binding> unfinished_;  // Since the last barrier.
  bool has_unfinished_copy_ = false;
  bool admits_copies_ = true;  // Whether the last barrier holds back copies too.
  uint64_t flops_ = 0;         // Of this submission.
  std::optional<Stopwatch> stopwatch_;
  bool is_ended_ = false;
};

}  // namespace aprhost::vulkan
