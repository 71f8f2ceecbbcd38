// How much memory this process can still take. Page cache counts as free.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace aprhost::sdk {

// In both functions, `root` is put in front of /proc and /sys.
struct FreeMemory {
  // Before the kernel kills the process. Swap counts as free.
  static FreeMemory measure(const std::string& root = "");
  // Before the process swaps, is throttled or is refused a mapping. Plan with this one. `untouched_bytes`
  // will be mapped besides, as most of a thread's stack is, and count only against limits on mappings.
  static FreeMemory for_planning(const std::string& root = "", uint64_t untouched_bytes = 0);

  uint64_t bytes = UINT64_MAX;
  std::optional<uint64_t> cgroup_limit_bytes;  // If it is a cgroup that leaves so little.
};

}  // namespace aprhost::sdk
