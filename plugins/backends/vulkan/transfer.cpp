#include "plugins/backends/vulkan/transfer.hpp"

#include <algorithm>
#include <cassert>

namespace aprhost::vulkan {

std::byte* Transfer::write(const Region& to) {
  assert(to.bytes <= capacity());
  if (to.bytes > room()) send();
  if (!pending_) pending_.emplace(device_);
  const Region from = staging_.part(half_ * capacity() + used_bytes_, to.bytes);
  pending_->copy(from, to);
  used_bytes_ += round_up(to.bytes, 16);
  return from.as<std::byte>();
}

const std::byte* Transfer::read(std::span<const Region> regions) {
  finish();
  Commands commands(device_);
  uint64_t offset = 0;
  for (const Region& from : regions) {
    commands.copy(from, staging_.part(offset, from.bytes));
    offset += from.bytes;
  }
  assert(offset <= capacity());
  commands.run();
  return staging_.as<std::byte>();
}

void Transfer::upload(const Region& to, const void* from) {
  for (uint64_t done = 0; done < to.bytes; done += capacity()) {
    const Region part = to.part(done, std::min(capacity(), to.bytes - done));
    std::memcpy(write(part), static_cast<const std::byte*>(from) + done, part.bytes);
  }
}

void Transfer::download(const Region& from, void* to) {
  for (uint64_t done = 0; done < from.bytes; done += capacity()) {
    const Region part = from.part(done, std::min(capacity(), from.bytes - done));
    std::memcpy(static_cast<std::byte*>(to) + done, read({&part, 1}), part.bytes);
  }
}

Commands Transfer::take_pending() {
  Commands commands = std::move(*pending_);
  pending_.reset();
  used_bytes_ = 0;
  half_ ^= 1;
  if (sent_.valid()) sent_.get();
  return commands;
}

void Transfer::send() {
  sent_ = std::async(std::launch::async, [commands = take_pending()]() mutable { commands.run(); });
}

void Transfer::finish() {
  if (pending_) take_pending().run();
}

}  // namespace aprhost::vulkan
