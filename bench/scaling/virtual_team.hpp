// A team of any size on one processor. The real pool's policy shares out a loop by the times that its pieces
// took before. The pieces then run one after another, each on the clock of its thread.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "core/team_policy.hpp"

namespace aprhost::scaling {

using Nanoseconds = int64_t;
using Clock = std::function<Nanoseconds()>;

Nanoseconds steady_now();

// Starting a loop on other threads, and seeing that it has ended.
constexpr Nanoseconds kBarrierTime = 2000;
// Touching a line of the pool that another thread touched last. Such touches of one line wait for each other.
constexpr Nanoseconds kLineTime = 100;

// The times of one loop's pieces in all steps so far. One processor does the work of all threads, so it is
// interrupted within most loops, and an interruption would lengthen the critical path by all of its length.
class PieceTimes {
 public:
  // Returns the piece's median, or the lower of the two in the middle.
  Nanoseconds add(core::IndexRange piece, Nanoseconds time);
  // From the pieces that last held its indexes.
  Nanoseconds expect(core::IndexRange piece) const;

 private:
  std::map<std::pair<uint32_t, uint32_t>, std::vector<Nanoseconds>> sorted_;
  std::vector<Nanoseconds> index_times_;
};

// The threads share one NUMA node.
class VirtualTeam {
 public:
  VirtualTeam(uint32_t size, Clock now);

  // Returns the loop's critical path.
  Nanoseconds run(const aprh_loop& loop, PieceTimes& times) const;

 private:
  core::Seating seating_;
  Clock now_;
};

}  // namespace aprhost::scaling
