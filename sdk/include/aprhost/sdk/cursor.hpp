// Little-endian fields, one after another. Reading never passes the end.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "aprhost/sdk/error.hpp"

namespace aprhost::sdk {

class Cursor {
 public:
  explicit Cursor(std::string_view bytes, uint64_t offset = 0) : bytes_(bytes) { take(offset); }

  uint64_t offset() const { return offset_; }

  // Throws unless `count` items of `item_bytes` each are left.
  void require(uint64_t count, uint64_t item_bytes) const {
    if (count > (bytes_.size() - offset_) / item_bytes) {
      fail(Status::kMalformed, "truncated: needs ", count,
           item_bytes == 1 ? "" : concat(" times ", item_bytes), " bytes at offset ", offset_,
           ", but there are only ", bytes_.size() - offset_);
    }
  }

  std::string_view take(uint64_t count, uint64_t item_bytes = 1) {
    require(count, item_bytes);
    const std::string_view taken(bytes_.data() + offset_, count * item_bytes);
    offset_ += taken.size();
    return taken;
  }

  template <class Number>
  Number read() {
    Number number;
    std::memcpy(&number, take(sizeof number).data(), sizeof number);
    return number;
  }

 private:
  std::string_view bytes_;
  uint64_t offset_ = 0;
};

template <class Number>
void put(std::string& out, Number number) {
  out.append(reinterpret_cast<const char*>(&number), sizeof number);
}

// Throws kMalformed for a count from a file that passes its limit.
inline void require_at_most(std::string_view what, uint64_t count, uint64_t limit) {
  if (count > limit) fail(Status::kMalformed, "there are ", count, ' ', what, "; the limit is ", limit);
}

}  // namespace aprhost::sdk
