// The process's one pool of threads.
#pragma once

#include "aprhost/abi/draft/threads.h"

namespace aprhost::core {

// Its threads start when a team first needs them, and are never joined. The child of a fork gets a new pool.
const aprh_threads_api& thread_pool();

}  // namespace aprhost::core
