// The threads that run one caller's loops, of which a step has hundreds.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <vector>

#include "aprhost/abi/draft/threads.h"
#include "core/sleepers.hpp"
#include "core/team_policy.hpp"

namespace aprhost::core {

// Each thread starts on a contiguous share of a loop and then takes from the ends of others', as
// team_policy.hpp lays down. A loop is over when its work is done, not when every thread has arrived. So a
// thread that the system has put aside holds nobody up, and helpers can come and go at any time.
class Team {
 public:
  // What is left of a share, in ticks from its start. If `loop` is an earlier one, all of it is left, so the
  // caller need not write to any seat. A mix-up would take a seat that is unused for exactly 2^31 loops.
  struct alignas(8) Rest {
    uint32_t loop = 0;
    uint16_t begin = 0;
    uint16_t end = 0;
  };

  // The place of one thread. The caller of `run` has seat 0.
  struct alignas(128) Seat {
    std::atomic<Rest> rest;
    std::atomic<bool> is_taken = false;
    Team* team = nullptr;
  };

  explicit Team(Seating seating);

  unsigned size() const { return seats_.size(); }
  Seat& seat(unsigned index) { return seats_[index]; }
  // Loops are cut for this many threads: those of the first seats.
  void set_width(unsigned width) { width_.store(width, std::memory_order_relaxed); }

  // One caller at a time. It calls `after_piece` whenever it has done some of the work.
  void run(const aprh_loop& loop, void (*after_piece)());
  // Helps from `seat`, once its last holder has left, for as long as `post` names it. Whoever changes `post`
  // then calls `wake_helpers`.
  void serve(Seat& seat, const std::atomic<Seat*>& post, const std::function<void()>& before_loop);
  void wake_helpers() { helpers_.wake_all(); }

 private:
  // A thread's own copy of a loop, which may be over by now.
  struct Job {
    uint32_t number;
    uint32_t width;
    aprh_loop loop;
  };

  // The current loop, in one cache line, under a sequence lock: `number` is odd while the rest is written.
  struct alignas(128) Notice {
    void write(const Job& job);
    // Fails if that loop is no longer the current one.
    bool read(Job& job) const;

    std::atomic<uint32_t> number = 0;
    std::atomic<uint32_t> width = 1;
    std::atomic<uint32_t> count = 0;
    std::atomic<uint32_t> least = 1;
    std::atomic<uint32_t> most = 1;
    std::atomic<uint32_t> period = 0;
    std::atomic<const void*> context = nullptr;
    std::atomic<decltype(aprh_loop::body)> body = nullptr;
  };

  // In ticks. The root's runs on from loop to loop, and the others are zero between loops.
  struct alignas(128) Counter {
    std::atomic<uint32_t> done = 0;
  };

  IndexRange take(const Job& job, const Cut& cut, uint32_t thread, uint32_t seat, IndexRange share);
  void report(const Cut& cut, uint32_t seat, uint32_t done);
  template <class IsOver, class GoesOn>
  void work(const Job& job, const Cut& cut, uint32_t thread, IsOver is_over, GoesOn goes_on);

  Notice notice_;
  Sleepers helpers_;
  Sleepers caller_;
  const Seating seating_;
  std::vector<Seat> seats_;
  std::vector<Counter> counters_;
  std::atomic<uint32_t> width_ = 1;
};

}  // namespace aprhost::core
