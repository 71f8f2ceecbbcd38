// A logical device with one queue. Several threads may use it; their submissions take turns.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "plugins/backends/vulkan/adapter.hpp"

namespace aprhost::vulkan {

// A Vulkan object. It must die before its Device.
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, std::function<void(Handle)>>;

enum class Location {
  kDevice,
  kHost,  // Mapped and coherent.
};

struct Buffer {
  Owned<VkDeviceMemory> memory;
  Owned<VkBuffer> handle;
  std::byte* mapped = nullptr;
};

// A command buffer with a pool of its own, begun and waiting for what was submitted before it.
struct CommandBuffer {
  Owned<VkCommandPool> pool;
  VkCommandBuffer handle;
};

// Makes all earlier copies and shaders finish, and be seen, before later ones and before the host.
void record_barrier(VkCommandBuffer commands, bool for_host = false);

class Device {
 public:
  explicit Device(Adapter adapter);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  const Adapter& adapter() const { return adapter_; }
  const VkPhysicalDeviceLimits& limits() const { return adapter_.properties.limits; }
  VkDevice handle() const { return device_.get(); }

  template <class Handle>
  Owned<Handle> own(Handle object, void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*)) {
    return {object, [this, destroy](Handle owned) {
              if (is_idle()) destroy(device_.get(), owned, nullptr);
            }};
  }

  template <class Handle, class Info>
  Owned<Handle> make(VkResult (*create)(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*),
                     void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*),
                     const std::type_identity_t<Info>& info, std::string_view action) {
    Handle object = VK_NULL_HANDLE;
    check(create(handle(), &info, nullptr, &object), action);
    return own(object, destroy);
  }

  Buffer make_buffer(uint64_t bytes, Location location);
  // With `for_host`, the host too sees what was written before.
  CommandBuffer begin_commands(bool for_host = false);

  // Submits the parts one by one, and waits for the last. Throws kInferenceFailed if the device is lost or
  // takes too long, and from then on always.
  void run(std::span<const VkCommandBuffer> parts);
  bool has_failed() const { return has_failed_; }

 private:
  enum class State { kIdle, kLate, kAbandoned };

  uint32_t memory_type(uint32_t allowed_types, Location location) const;
  VkResult wait(uint64_t milliseconds);
  VkResult wait_for_step(uint64_t milliseconds);
  // What late commands still use must not be freed. They get a little more time, once.
  bool is_idle();

  Adapter adapter_;
  std::mutex mutex_;  // Guards all that changes, and the queue.
  State state_ = State::kIdle;
  std::atomic<bool> has_failed_ = false;
  std::string failure_;
  bool was_quick_ = false;  // The last run.
  Owned<VkDevice> device_;
  VkQueue queue_ = VK_NULL_HANDLE;
  // A lost device may signal its fence, so each submission ends by setting an event.
  Owned<VkEvent> receipt_;
  CommandBuffer sign_receipt_;
  Owned<VkFence> fence_;  // Last, so that it lives when is_idle first needs it.
};

}  // namespace aprhost::vulkan
