// A team of any size on one processor. It runs a loop's calls one after another, each on the clock of the
// thread to which the real pool's policy gives it.
#pragma once

#include <cstdint>
#include <functional>

#include "core/team_policy.hpp"

namespace aprhost::scaling {

using Nanoseconds = int64_t;
using Clock = std::function<Nanoseconds()>;

Nanoseconds steady_now();

// Starting a loop on other threads, and seeing that it has ended.
constexpr Nanoseconds kBarrierTime = 2000;
// Touching a line of the pool that another thread touched last. Such touches of one line wait for each other.
constexpr Nanoseconds kLineTime = 100;

// The threads share one NUMA node.
class VirtualTeam {
 public:
  VirtualTeam(uint32_t size, Clock now);

  // Returns the loop's critical path.
  Nanoseconds run(const aprh_loop& loop) const;

 private:
  core::Seating seating_;
  Clock now_;
};

}  // namespace aprhost::scaling
