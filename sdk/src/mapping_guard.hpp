// Keeps the process alive when a page of a mapped file cannot be read.
#pragma once

#include <string_view>

namespace aprhost::sdk {

// The system raises SIGBUS for a page that a truncated file has lost, or that its disk fails to give. While a
// guard lives, its mapping turns into zeros from such a page on. Any other SIGBUS goes to the handler that
// was there before the first guard.
class MappingGuard {
 public:
  explicit MappingGuard(std::string_view mapping);
  MappingGuard(const MappingGuard&) = delete;
  MappingGuard& operator=(const MappingGuard&) = delete;
  ~MappingGuard();

  bool has_lost_pages() const;

  struct Slot;

 private:
  Slot* slot_;
};

}  // namespace aprhost::sdk
