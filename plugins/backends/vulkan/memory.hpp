// Memory is laid out first and allocated afterwards, so that what a model needs is known before any is taken.
#pragma once

#include <deque>

#include "plugins/backends/vulkan/device.hpp"

namespace aprhost::vulkan {

// No device asks more of a binding's offset.
constexpr uint64_t kAlignment = 256;

// Some bytes of an arena.
struct Region {
  const Buffer* buffer = nullptr;
  uint64_t offset = 0;
  uint64_t bytes = 0;

  Region part(uint64_t start, uint64_t count) const { return {buffer, offset + start, count}; }
  bool overlaps(const Region& other) const {
    return buffer == other.buffer && offset < other.offset + other.bytes && other.offset < offset + bytes;
  }
  // Only on the host, once its arena is allocated.
  template <class Number>
  Number* as() const {
    return reinterpret_cast<Number*>(buffer->mapped + offset);
  }
};

// Floats between the rows of a value. Rows are aligned for binding, and padded with zeros to whole slices.
constexpr size_t stride_of(size_t width) { return round_up(width, kAlignment / sizeof(float)); }

// A matrix of floats with a row for each token.
struct Value {
  Region region;
  uint32_t stride = 0;

  uint64_t row_bytes() const { return stride * sizeof(float); }
  Region rows(uint64_t first, uint64_t count) const {
    return region.part(first * row_bytes(), count * row_bytes());
  }
};

class Arena {
 public:
  Arena(const Adapter& adapter, Location location) : adapter_(adapter), location_(location) {}

  // `what` is for the message if no allocation can be that large.
  Region reserve(uint64_t bytes, std::string_view what);
  Value reserve_value(uint64_t row_count, uint64_t width, std::string_view what);
  uint64_t bytes() const { return bytes_; }

  // Returns each buffer, whole.
  std::vector<Region> allocate(Device& device);

 private:
  struct Block {
    Buffer buffer;
    uint64_t bytes = 0;
  };

  const Adapter& adapter_;
  Location location_;
  std::deque<Block> blocks_;
  uint64_t bytes_ = 0;
};

}  // namespace aprhost::vulkan
