// The order in which jobs get a slot.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "libs/engine/scheduling/job.hpp"

namespace aprhost::engine {

// The client with the fewest running jobs goes first, and of its groups again the one with the fewest. Equal
// ones take turns, and a group's jobs start in order. Borrows the jobs, and keeps their shares up to date.
class FairQueue {
 public:
  // It waits.
  void add(Job& job);
  void start(Job& job);
  // It waits again, behind its equals or before them.
  void suspend(Job& job, bool keeps_turn);
  void remove(Job& job);

  // The next job of each group that has one waiting, in the order in which they should start.
  std::vector<Job*> heads() const;
  size_t waiting_count() const { return waiting_count_; }

 private:
  struct Group : Share {
    std::map<uint64_t, Job*> waiting;  // By id.
  };
  struct Client : Share {
    std::map<uint64_t, Group> groups;
  };

  void enqueue(Job& job);
  void dequeue(Job& job);
  void set_running(Job& job, bool is_running, uint64_t turn);

  std::map<std::string, Client> clients_;
  size_t waiting_count_ = 0;
  uint64_t turn_count_ = 0;
};

}  // namespace aprhost::engine
