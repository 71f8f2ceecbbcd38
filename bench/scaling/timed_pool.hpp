// A table of threads that stands in for the host's, and times what runs on it.
#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "bench/scaling/profile.hpp"

namespace aprhost::scaling {

// The table has no context, so only one exists at a time. All its leases are made by one thread.
class TimedPool {
 public:
  enum class Mode {
    kReal,       // On the threads of the pool that it stands in for.
    kSimulated,  // On as many virtual threads as the lease asks for.
    kSkipped,    // Loops return at once, so a step only does its bookkeeping.
  };

  TimedPool(const aprh_threads_api& real, Clock now);
  TimedPool(const TimedPool&) = delete;
  TimedPool& operator=(const TimedPool&) = delete;

  const aprh_threads_api& table() const { return table_; }

  // The time that the simulation itself takes is left out.
  Profile record(Mode mode, const std::function<void()>& work);
  // Before work that is not a repetition of what came before.
  void forget_times() { piece_times_.clear(); }

 private:
  aprh_team* lease(uint32_t thread_count);
  void run(const aprh_loop& loop);
  void release();
  // Ends a span at `end`, and starts the next one now.
  void add(std::string_view label, Nanoseconds end, Nanoseconds loop_time = 0, bool is_shared = false);

  const aprh_threads_api& real_;
  aprh_threads_api table_;
  Clock now_;
  Mode mode_ = Mode::kReal;
  uint32_t thread_count_ = 0;  // Zero while there is no lease.
  aprh_team* real_team_ = nullptr;
  std::optional<VirtualTeam> virtual_team_;
  Nanoseconds span_start_ = 0;
  Profile profile_;
  // By the label of a loop, its place among those with that label, and its length.
  std::map<std::tuple<std::string, size_t, uint32_t>, PieceTimes> piece_times_;
  std::map<std::string, size_t> loop_counts_;  // By label, in this step.
};

}  // namespace aprhost::scaling
