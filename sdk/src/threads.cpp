#include "aprhost/sdk/threads.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <thread>
#include <vector>

#include "aprhost/sdk/cgroups.hpp"
#include "aprhost/sdk/team.hpp"
#include "cpu_quota.hpp"

namespace aprhost::sdk {
namespace {

// Version 2 has "QUOTA PERIOD" in one file and version 1 has two files. No quota is "max" or -1.
std::optional<unsigned> quota_in(const std::string& folder, bool version_2) {
  int64_t quota = 0;
  int64_t period = 0;
  if (version_2) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return std::max<int64_t>(quota / period, 1);
}

}  // namespace

std::optional<unsigned> cpu_quota(const std::string& root) {
  std::optional<unsigned> least;
  for (const Cgroup& group : cgroups_of("cpu", root)) {
    if (const auto quota = quota_in(group.folder, group.version_2))
      least = std::min(*quota, least.value_or(*quota));
  }
  return least;
}

unsigned available_processors() {
  cpu_set_t allowed;
  const unsigned count = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0
                             ? CPU_COUNT(&allowed)
                             : std::max(std::thread::hardware_concurrency(), 1U);
  return std::min(count, cpu_quota("").value_or(count));
}

void parallel_for(uint64_t count, unsigned thread_count, const std::function<void(uint64_t)>& body) {
  std::atomic<uint64_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  // Returns whether it found an index.
  const auto do_next = [&] {
    const uint64_t index = next++;
    if (index >= count || failed) return false;
    try {
      body(index);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
    return true;
  };
  thread_count = std::min<uint64_t>(thread_count, count);
  if (thread_count > 1 && thread_pool() != nullptr) {
    // One index a call, so that a helper can leave for another team between any two.
    const Team team(thread_count);
    while (next < count && !failed)
      team.run(std::min<uint64_t>(count - next, UINT16_MAX), {},
               [&](size_t, size_t, unsigned) { do_next(); });
  } else {
    const auto work = [&] {
      while (do_next()) continue;
    };
    std::vector<std::jthread> helpers;
    for (unsigned i = 1; i < thread_count; ++i) helpers.emplace_back(work);
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace aprhost::sdk
