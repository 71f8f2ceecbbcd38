// Large blocks of memory, straight from the operating system.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

namespace aprhost::cpu {

constexpr size_t round_up(size_t value, size_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}
constexpr size_t divide_up(size_t value, size_t divisor) { return (value + divisor - 1) / divisor; }

// Reserving memory succeeds even if there is none, so ask this first for what will be filled at once. It
// throws kCannotLoad with both sizes and the advice.
void require_free_memory(uint64_t bytes, std::string_view purpose, std::string_view advice);

// A block also maps this much that it never touches, so that it can start on a huge page.
constexpr size_t kHugePageBytes = 2 << 20;

// Zeros, in huge pages where the system has them. A page takes memory only once it is touched, and no huge
// one reaches past the end.
class Memory {
 public:
  Memory() = default;
  // `purpose` goes into the error.
  Memory(size_t bytes, std::string_view purpose);

  template <class Element = std::byte>
  Element* at(size_t index = 0) const {
    return static_cast<Element*>(data_) + index;
  }

 private:
  std::shared_ptr<void> mapping_;
  void* data_ = nullptr;
};

}  // namespace aprhost::cpu
