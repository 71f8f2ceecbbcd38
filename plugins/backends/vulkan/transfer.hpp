// Moves bytes to and from device memory through a buffer on the host. It is the only way there, also on
// devices whose memory the host could map. The buffer has two halves, and one is filled while the other is
// copied.
#pragma once

#include <future>
#include <optional>

#include "plugins/backends/vulkan/commands.hpp"

namespace aprhost::vulkan {

class Transfer {
 public:
  // The size of `staging` is a multiple of 32.
  Transfer(Device& device, Region staging) : device_(device), staging_(staging) {}

  uint64_t capacity() const { return staging_.bytes / 2; }
  // What `write` can take before it sends what it was given earlier.
  uint64_t room() const { return capacity() - used_bytes_; }

  // Returns where to put the bytes for `to`, before they are sent. They arrive by the end of `finish`.
  std::byte* write(const Region& to);
  // The regions' bytes, one after another, until the next call. Together they must fit.
  const std::byte* read(std::span<const Region> regions);
  void finish();

  // For regions of any size. Like `write`, `upload` needs a `finish`.
  void upload(const Region& to, const void* from);
  void download(const Region& from, void* to);

 private:
  // Waits until the other half is free.
  Commands take_pending();
  void send();

  Device& device_;
  Region staging_;
  uint32_t half_ = 0;
  uint64_t used_bytes_ = 0;
  std::optional<Commands> pending_;
  std::future<void> sent_;  // The other half.
};

}  // namespace aprhost::vulkan
