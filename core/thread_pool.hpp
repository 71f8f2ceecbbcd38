// The process's one pool of threads.
#pragma once

#include "aprhost/abi/draft/threads.h"

namespace aprhost::core {

// Every default in the product: a thread for each core that is worth one and that the calling thread may run
// on, within the cgroup's quota. Plugins get it from sdk::available_threads.
uint32_t default_thread_count();

// Its threads start when a team first needs them, and are never joined. The child of a fork gets a new pool.
const aprh_threads_api& thread_pool();

}  // namespace aprhost::core
