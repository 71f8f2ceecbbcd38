// Threads of the host's pool, for the work between two steps. sdk::Team is the same for plugins.
#pragma once

#include <cstddef>
#include <cstdint>

#include "aprhost/sdk/team.hpp"
#include "core/thread_pool.hpp"

namespace aprhost::engine {

// A lease, which stays on the thread that made it. With one thread there is none, and any thread may use it.
class Workers {
 public:
  explicit Workers(uint32_t thread_count = 1)
      : team_(thread_count > 1 ? pool().lease(thread_count) : nullptr) {}
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers() {
    if (team_ != nullptr) pool().release(team_);
  }

  // Covers 0 to `count` with calls of body(begin, end, thread), which must not throw. A thread takes `grain`
  // indexes at a time.
  template <class Body>
  void run(size_t count, uint32_t grain, const Body& body) const {
    if (team_ == nullptr || count <= grain) return body(size_t{0}, count, uint32_t{0});
    const aprh_loop loop = {.count = static_cast<uint32_t>(count),
                            .least = grain,
                            .most = grain,
                            .context = &body,
                            .body =
                                [](const void* context, uint32_t begin, uint32_t end, uint32_t thread) {
                                  (*static_cast<const Body*>(context))(size_t{begin}, size_t{end}, thread);
                                },
                            .label = "output.sampling"};
    pool().run(team_, &loop);
  }

 private:
  // In the host the SDK has a pool only where a profiler stands in for the real one.
  static const aprh_threads_api& pool() {
    return sdk::thread_pool() != nullptr ? *sdk::thread_pool() : core::thread_pool();
  }

  aprh_team* team_;
};

}  // namespace aprhost::engine
