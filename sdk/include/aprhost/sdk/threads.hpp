// Threads for coarse work. aprhost/sdk/team.hpp has those for short loops.
#pragma once

#include <cstdint>
#include <functional>

namespace aprhost::sdk {

// The processors that this process may keep busy: its affinity mask, capped by its cgroup's quota.
unsigned available_processors();

// A plugin's default thread count, which the host chooses. Without a host it is `available_processors`.
unsigned available_threads();

// Calls `body` once for each index below `count`, on up to `thread_count` threads, the caller's among them.
// If calls throw, the rest are skipped and the first exception is thrown again here. In a plugin the
// threads are the pool's, so a call must not wait for a later one. Elsewhere they are started for the loop.
void parallel_for(uint64_t count, unsigned thread_count, const std::function<void(uint64_t index)>& body);

}  // namespace aprhost::sdk
