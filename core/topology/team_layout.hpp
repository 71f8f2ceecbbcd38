// Where a team's threads run and where their memory lies. It only decides, so any machine can be tested.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "aprhost/abi/draft/threads.h"
#include "core/team_policy.hpp"
#include "core/topology/machine.hpp"

namespace aprhost::core {

// The allowed cores that are worth a thread, with only their allowed processors, in the order of their nodes.
// An allowed processor that no core has counts as a core.
std::vector<Core> useful_cores(std::span<const Core> cores, const ProcessorSet& allowed);

// Puts the caller's core first, and its node with it. The caller does all that is not in a loop, so it gets a
// fast core. If `processor`, where it runs now, is on one, it stays, so that two processes' callers seldom
// meet.
void seat_caller(std::vector<Core>& cores, size_t processor);

class TeamLayout {
 public:
  // Pages for one node, or for all of the team's in turn.
  struct Pages {
    std::span<std::byte> memory;
    std::span<const int> nodes;
  };

  // A team that takes all of `cores` gets one each. Any other cannot know which of them other processes use,
  // so it is only spread over the nodes, or left to the scheduler. With no cores, it is left to the
  // scheduler.
  TeamLayout(std::span<const Core> cores, unsigned size);

  const Seating& seating() const { return seating_; }
  // Null if the seat's thread may run anywhere.
  const ProcessorSet* processors(unsigned seat) const {
    return sets_.empty() ? nullptr
                         : &sets_[sets_.size() == seating_.size() ? seat : seating_.seats[seat].node];
  }
  // Nothing for a team on one node. A page goes with its last byte.
  std::vector<Pages> place(const aprh_placement& placement, size_t page_bytes) const;

 private:
  Seating seating_;
  std::vector<ProcessorSet> sets_;  // By seat or by node, or none.
  std::vector<int> nodes_;          // The operating system's numbers of those in the seating.
};

}  // namespace aprhost::core
