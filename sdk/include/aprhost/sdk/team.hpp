// Threads of the host's pool, for the many short loops of a step. aprhost/abi/draft/threads.h states the
// contract.
#pragma once

#include <cstddef>
#include <cstdint>

#include "aprhost/abi/draft/threads.h"

namespace aprhost::sdk {

// Each plugin has its own copy of this setting, which APRH_PLUGIN makes. Until then it is null.
void set_thread_pool(const aprh_threads_api* pool);
const aprh_threads_api* thread_pool();

// How many indexes one call of a loop's body gets. Only the rest of a thread's share is smaller than `least`.
struct Grain {
  size_t least = 1;
  size_t most = 1;
  size_t period = 0;  // As in aprh_loop.
};

// All of a loop on the calling thread, in order.
void run_alone(const aprh_loop& loop);

// Tells the pool which threads will read some memory. Without a pool, or on one NUMA node, it does nothing.
void place_memory(unsigned thread_count, const aprh_placement& placement);

// A lease, which stays on the thread that made it. Without a pool, that thread does all the work.
class Team {
 public:
  explicit Team(unsigned thread_count);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  // Names the loops that follow, for a profiler.
  void set_label(const char* label) { label_ = label; }

  // Covers 0 to `count`, which is below 2^32, with calls of body(begin, end, thread). They must not throw.
  template <class Body>
  void run(size_t count, Grain grain, const Body& body) const {
    run({.count = static_cast<uint32_t>(count),
         .least = static_cast<uint32_t>(grain.least),
         .most = static_cast<uint32_t>(grain.most),
         .period = static_cast<uint32_t>(grain.period),
         .context = &body,
         .body =
             [](const void* context, uint32_t begin, uint32_t end, uint32_t thread) {
               (*static_cast<const Body*>(context))(size_t{begin}, size_t{end}, thread);
             },
         .label = label_});
  }

 private:
  void run(const aprh_loop& loop) const {
    if (team_ == nullptr) return run_alone(loop);
    pool_->run(team_, &loop);
  }

  const aprh_threads_api* pool_;
  aprh_team* team_;
  const char* label_ = nullptr;
};

}  // namespace aprhost::sdk
