// The threads that run one caller's loops, of which a step has hundreds.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <vector>

#include "aprhost/abi/draft/threads.h"

namespace aprhost::core {

// Each thread starts on a contiguous share of a loop, under a counter of its own, and then takes from the
// ends of the others'. A loop is over when its work is done, not when every thread has arrived. So a thread
// that the system has put aside holds nobody up, and helpers can come and go at any time. Idle helpers spin
// for a moment, then sleep.
class Team {
 public:
  // The place of one thread. The caller of `run` has seat 0.
  struct alignas(128) Seat {
    std::atomic<uint64_t> share = 0;  // A Range.
    std::atomic<bool> is_taken = false;
    Team* team = nullptr;
  };

  explicit Team(unsigned size);

  unsigned size() const { return seats_.size(); }
  Seat& seat(unsigned index) { return seats_[index]; }
  // Loops are cut for this many threads: those of the first seats.
  void set_width(unsigned width) { width_.store(width, std::memory_order_relaxed); }

  // One caller at a time. It calls `after_range` whenever it has done some of the work.
  void run(const aprh_loop& loop, void (*after_range)());
  // Helps from `seat`, once its last holder has left, for as long as `post` names it. Whoever changes `post`
  // then calls `wake_helpers`.
  void serve(Seat& seat, const std::atomic<Seat*>& post);
  void wake_helpers() { started_.wake(); }

 private:
  struct Range {
    uint32_t begin;
    uint32_t end;
  };

  // A word to wait on.
  struct alignas(128) Signal {
    template <class Ready>
    uint32_t wait(Ready ready);
    void wake();

    std::atomic<uint32_t> value = 0;
    std::atomic<uint32_t> sleepers = 0;
    std::mutex mutex;
    std::condition_variable changed;
  };

  Range take(Seat& seat, bool is_own);
  template <class GoesOn>
  void work(unsigned thread, GoesOn goes_on);

  Signal started_;     // Counts loops.
  Signal unfinished_;  // The indexes of this loop that are not done.
  // A thread may read `loop_` only while it holds a range, but needs the grain in order to take one.
  aprh_loop loop_ = {};
  std::atomic<uint32_t> least_ = 1;
  std::atomic<uint32_t> most_ = 1;
  std::atomic<uint32_t> width_ = 1;
  std::vector<Seat> seats_;
};

}  // namespace aprhost::core
