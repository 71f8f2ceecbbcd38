#include "plugins/backends/cpu/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <map>
#include <sstream>
#include <system_error>

#include "aprhost/sdk/cgroups.hpp"
#include "aprhost/sdk/error.hpp"

namespace aprhost::cpu {
namespace {

// Of each line, the first word and the last number. What is absent counts as zero.
std::map<std::string, uint64_t> read_counters(const std::string& path) {
  std::map<std::string, uint64_t> counters;
  std::ifstream file(path);
  for (std::string line, name; getline(file, line);) {
    std::istringstream words(line);
    words >> name;
    for (uint64_t number = 0; words >> number;) counters[name] = number;
  }
  return counters;
}

// Empty if the file is absent or says "max".
std::optional<uint64_t> read_counter(const std::string& path) {
  uint64_t number = 0;
  return std::ifstream(path) >> number ? std::optional(number) : std::nullopt;
}

uint64_t left_of(uint64_t whole, uint64_t taken) { return whole - std::min(whole, taken); }

FreeMemory free_in(const sdk::Cgroup& group, uint64_t swap_bytes) {
  constexpr uint64_t kNoLimit = uint64_t{1} << 62;  // Version 1 has a number near 2^63 for "max".
  const auto counter = [&](const char* name) { return read_counter(group.folder + "/memory." + name); };
  const std::optional<uint64_t> limit = counter(group.version_2 ? "max" : "limit_in_bytes");
  if (!limit || *limit >= kNoLimit) return {};
  // These lists leave out tmpfs and locked pages, which cannot be dropped.
  auto stat = read_counters(group.folder + "/memory.stat");
  const uint64_t reclaimable = group.version_2
                                   ? stat["active_file"] + stat["inactive_file"] + stat["slab_reclaimable"]
                                   : stat["total_active_file"] + stat["total_inactive_file"] +
                                         counter("kmem.usage_in_bytes").value_or(0);
  const auto room = [&](const char* most, const char* used, uint64_t freed) {
    return left_of(counter(most).value_or(kNoLimit), left_of(counter(used).value_or(0), freed));
  };
  if (group.version_2)
    return {room("max", "current", reclaimable) + std::min(swap_bytes, room("swap.max", "swap.current", 0)),
            limit};
  // Version 1 limits the sum of memory and swap.
  return {std::min(room("limit_in_bytes", "usage_in_bytes", reclaimable) + swap_bytes,
                   room("memsw.limit_in_bytes", "memsw.usage_in_bytes", reclaimable)),
          limit};
}

std::string in_mebibytes(uint64_t bytes) { return sdk::concat(bytes >> 20, " MiB"); }

}  // namespace

FreeMemory FreeMemory::measure(const std::string& root) {
  auto kibibytes = read_counters(root + "/proc/meminfo");
  const uint64_t swap_bytes = kibibytes["SwapFree:"] << 10;
  FreeMemory least;
  if (kibibytes.contains("MemAvailable:")) {
    // ZFS has a cache of its own, which shrinks on demand but is no part of MemAvailable.
    auto zfs = read_counters(root + "/proc/spl/kstat/zfs/arcstats");
    least.bytes = (kibibytes["MemAvailable:"] << 10) + left_of(zfs["size"], zfs["c_min"]) + swap_bytes;
  }
  for (const sdk::Cgroup& group : sdk::cgroups_of("memory", root)) {
    if (const FreeMemory free = free_in(group, swap_bytes); free.bytes < least.bytes) least = free;
  }
  return least;
}

void require_free_memory(uint64_t bytes, std::string_view purpose) {
  const FreeMemory free = FreeMemory::measure();
  if (bytes <= free.bytes) return;
  sdk::fail(sdk::Status::kCannotLoad, "not enough memory: ", purpose, " need ",
            in_mebibytes(round_up(bytes, 1 << 20)), ", but only ", in_mebibytes(free.bytes), " is available",
            free.cgroup_limit_bytes
                ? sdk::concat(" under the cgroup's limit of ", in_mebibytes(*free.cgroup_limit_bytes))
                : "",
            "; free some, or use a smaller model or quantization");
}

Memory::Memory(size_t bytes, std::string_view purpose) {
  constexpr size_t kHugePageBytes = 2 << 20;
  const size_t size = bytes + kHugePageBytes;
  void* start =
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    sdk::fail(sdk::Status::kCannotLoad, "cannot reserve ", bytes, " bytes for ", purpose, ": ",
              std::generic_category().message(errno));
  }
  mapping_ = {start, [size](void* address) { ::munmap(address, size); }};
  data_ = reinterpret_cast<void*>(round_up(reinterpret_cast<uintptr_t>(start), kHugePageBytes));
  ::madvise(data_, bytes / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
}

}  // namespace aprhost::cpu
