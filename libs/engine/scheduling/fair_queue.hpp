// The order in which jobs get a slot.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <utility>

#include "libs/engine/scheduling/job.hpp"

namespace aprhost::engine {

// The client with the fewest running jobs goes first, and of its groups again the one with the fewest. Equal
// ones take turns, and a group's jobs start in order. Borrows the jobs, and keeps their shares up to date.
// Only the next job of each group is in line, and no call takes more than logarithmic time.
class FairQueue {
 public:
  // It waits.
  void add(Job& job);
  void start(Job& job);
  // It waits again, behind its equals or before them.
  void suspend(Job& job, bool keeps_turn);
  void remove(Job& job);

  // Each is null if there is no such job in line.
  Job* first() const { return front(clients_line_); }
  Job* second() const;
  Job* first_of(const Share& client) const { return front(static_cast<const Client&>(client).line); }
  // Of all but the first, the one with the fewest tokens.
  Job* shortest_follower() const;
  size_t waiting_count() const { return waiting_count_; }

 private:
  using GroupRank = std::tuple<size_t, uint64_t, uint64_t>;
  using Rank = std::tuple<size_t, uint64_t, GroupRank>;

  struct Group : Share {
    std::map<uint64_t, Job*> waiting;  // By id.
  };
  struct Client : Share {
    std::map<uint64_t, Group> groups;
    std::map<GroupRank, Job*> line;
  };

  static Job* front(const auto& jobs) { return jobs.empty() ? nullptr : jobs.begin()->second; }
  static GroupRank group_rank(const Job& job) { return {job.group->running_count, job.group->turn, job.id}; }
  static Rank rank(const Job& job) { return {job.client->running_count, job.client->turn, group_rank(job)}; }

  // Before and after any change to the job's group or client.
  void leave_lines(const Job& job);
  void join_lines(const Job& job);
  void enqueue(Job& job);
  void dequeue(Job& job);
  void set_running(Job& job, bool is_running, uint64_t turn);

  std::map<std::string, Client> clients_;
  std::map<Rank, Job*> clients_line_;                      // The first of each client's line.
  std::map<std::pair<size_t, uint64_t>, Job*> by_length_;  // Those of all lines.
  size_t waiting_count_ = 0;
  uint64_t turn_count_ = 0;
};

}  // namespace aprhost::engine
