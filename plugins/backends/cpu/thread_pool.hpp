// Threads for the hundreds of short loops of a step.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace aprhost::cpu {

// Each thread starts on a contiguous share of a loop, under a counter of its own, and then takes from the
// ends of the others'. A loop is over when its work is done, not when every thread has arrived, so a thread
// that the system has put aside holds nobody up. Idle threads spin for a moment, then sleep.
class ThreadPool {
 public:
  // How many indexes one call of the body gets. Only the rest of a share is smaller than `least`.
  struct Grain {
    size_t least = 1;
    size_t most = 1;
  };

  // The caller of `run` is thread 0.
  explicit ThreadPool(unsigned thread_count);
  ~ThreadPool();

  unsigned size() const { return shares_.size(); }

  // Covers 0 to `count` with calls of body(begin, end, thread), which must not throw. One caller at a time.
  template <class Body>
  void run(size_t count, Grain grain, const Body& body) {
    run(count, {grain, &body, [](const void* context, size_t begin, size_t end, unsigned thread) {
                  (*static_cast<const Body*>(context))(begin, end, thread);
                }});
  }

 private:
  struct Loop {
    Grain grain;
    const void* context;
    void (*call)(const void* context, size_t begin, size_t end, unsigned thread);
  };
  struct Range {
    uint32_t begin;
    uint32_t end;
  };
  struct alignas(128) Share {
    std::atomic<uint64_t> range = 0;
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

  void run(size_t count, const Loop& loop);
  Range take(Share& share, bool is_own);
  void work(unsigned thread);
  void serve(unsigned thread);
  void stop();

  Signal started_;     // Counts loops.
  Signal unfinished_;  // The indexes of this loop that are not done.
  // A thread may read `loop_` only while it holds a range, but needs the grain in order to take one.
  Loop loop_ = {};
  std::atomic<uint32_t> least_ = 1;
  std::atomic<uint32_t> most_ = 1;
  std::atomic<bool> stopping_ = false;
  std::vector<Share> shares_;
  std::vector<std::thread> threads_;
};

}  // namespace aprhost::cpu
