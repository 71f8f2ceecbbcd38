// Memory that the caches of this process may still fill. The system counts it as free, but another cache must
// not plan with it.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

namespace aprhost::engine {

class PromisedMemory {
 public:
  static uint64_t total_bytes() { return total_bytes_; }

  PromisedMemory() = default;
  PromisedMemory(PromisedMemory&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}
  PromisedMemory& operator=(PromisedMemory&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~PromisedMemory() { set(0); }

  void set(uint64_t bytes) { total_bytes_ += bytes - std::exchange(bytes_, bytes); }

 private:
  static inline std::atomic<uint64_t> total_bytes_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace aprhost::engine
