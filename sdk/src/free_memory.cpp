#include "aprhost/sdk/free_memory.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <sstream>

#include "aprhost/sdk/cgroups.hpp"

namespace aprhost::sdk {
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

// `limit_name` is "max" or "high", which only version 2 has.
FreeMemory free_in(const Cgroup& group, const char* limit_name, uint64_t swap_bytes) {
  constexpr uint64_t kNoLimit = uint64_t{1} << 62;  // Version 1 has a number near 2^63 for "max".
  const auto counter = [&](const char* name) { return read_counter(group.folder + "/memory." + name); };
  const std::optional<uint64_t> limit = counter(group.version_2 ? limit_name : "limit_in_bytes");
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
    return {
        room(limit_name, "current", reclaimable) + std::min(swap_bytes, room("swap.max", "swap.current", 0)),
        limit};
  // Version 1 limits the sum of memory and swap.
  return {std::min(room("limit_in_bytes", "usage_in_bytes", reclaimable) + swap_bytes,
                   room("memsw.limit_in_bytes", "memsw.usage_in_bytes", reclaimable)),
          limit};
}

FreeMemory least_free(const std::string& root, bool is_for_planning, uint64_t untouched_bytes) {
  auto kibibytes = read_counters(root + "/proc/meminfo");
  const uint64_t swap_bytes = is_for_planning ? 0 : kibibytes["SwapFree:"] << 10;
  FreeMemory least;
  const auto consider = [&](const FreeMemory& free) {
    if (free.bytes < least.bytes) least = free;
  };
  if (kibibytes.contains("MemAvailable:")) {
    // ZFS has a cache of its own, which shrinks on demand but is no part of MemAvailable.
    auto zfs = read_counters(root + "/proc/spl/kstat/zfs/arcstats");
    consider({(kibibytes["MemAvailable:"] << 10) + left_of(zfs["size"], zfs["c_min"]) + swap_bytes});
  }
  for (const Cgroup& group : cgroups_of("memory", root)) {
    consider(free_in(group, "max", swap_bytes));
    if (is_for_planning && group.version_2) consider(free_in(group, "high", 0));
  }
  if (!is_for_planning) return least;

  // These limits count what is mapped, touched or not.
  const auto consider_mappings = [&](uint64_t limit, uint64_t mapped) {
    consider({left_of(limit, mapped + untouched_bytes)});
  };
  constexpr uint64_t kNeverOvercommit = 2;
  if (read_counter(root + "/proc/sys/vm/overcommit_memory") == kNeverOvercommit)
    consider_mappings(kibibytes["CommitLimit:"] << 10, kibibytes["Committed_AS:"] << 10);
  for (const auto& [resource, counter] : {std::pair(RLIMIT_AS, "VmSize:"), {RLIMIT_DATA, "VmData:"}}) {
    if (rlimit limit; ::getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
      consider_mappings(limit.rlim_cur, read_counters(root + "/proc/self/status")[counter] << 10);
  }
  return least;
}

}  // namespace

FreeMemory FreeMemory::measure(const std::string& root) { return least_free(root, false, 0); }

FreeMemory FreeMemory::for_planning(const std::string& root, uint64_t untouched_bytes) {
  return least_free(root, true, untouched_bytes);
}

}  // namespace aprhost::sdk
