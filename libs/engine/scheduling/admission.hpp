// Decides which jobs run, given the slots and the room in the cache.
#pragma once

#include <span>
#include <vector>

#include "libs/engine/cache.hpp"
#include "libs/engine/scheduling/fair_queue.hpp"

namespace aprhost::engine {

// A job that is preempted is parked in the cache, and computes again only what it has lost there. Borrows the
// jobs.
class Admission {
 public:
  void add(Job& job) { queue_.add(job); }
  void remove(Job& job);

  // Before each step. Afterwards every running job has skipped what the cache has of it, and there is room
  // for all its tokens. Unless there is no job, at least one runs.
  void update(Cache& cache, const aprh_limits& limits);

  // In the order in which they started.
  std::span<Job* const> running() const { return running_; }
  std::vector<Sequence*> running_sequences() const;
  size_t waiting_count() const { return queue_.waiting_count(); }
  uint64_t preemption_count() const { return preemption_count_; }

 private:
  void catch_up(Job& job, Cache& cache) const;
  bool start_one(Cache& cache, const aprh_limits& limits);
  Job* find_needy_follower() const;
  bool try_to_start(Job& job, Cache& cache, const aprh_limits& limits);
  void preempt(Job& job, Cache& cache, bool keeps_turn);

  FairQueue queue_;
  std::vector<Job*> running_;
  uint64_t preemption_count_ = 0;
};

}  // namespace aprhost::engine
