// Waiting for a condition on atomics, without a lock.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <climits>
#include <cstdint>
#include <thread>

namespace aprhost::core {

// Conditions are read and changed with sequentially consistent operations, and a change is followed by a call
// that wakes. That reads one quiet cache line unless somebody sleeps. It uses a futex itself because
// std::atomic can wake only one thread or all.
class alignas(128) Sleepers {
 public:
  template <class Ready>
  void sleep_until(Ready is_ready) {
    ++count_;
    for (uint32_t rung = bell_; !is_ready(); rung = bell_) futex(FUTEX_WAIT_PRIVATE, rung);
    if (--count_ != 0) futex(FUTEX_WAKE_PRIVATE, kFanOut);
  }

  // Gives up after some microseconds.
  template <class Ready>
  static bool spin_until(Ready is_ready) {
    for (int spin = 0; spin < kSpinsPerYield; ++spin, relax()) {
      if (is_ready()) return true;
    }
    return false;
  }

  // Spins for a moment first.
  template <class Ready>
  void wait_until(Ready is_ready) {
    using Clock = std::chrono::steady_clock;
    for (Clock::time_point end;; std::this_thread::yield()) {
      if (spin_until(is_ready)) return;
      const Clock::time_point now = Clock::now();
      if (end == Clock::time_point()) end = now + kSpinTime;
      if (now > end) break;
    }
    sleep_until(is_ready);
  }

  // For a change that all are waiting for. It wakes a few, and each of them a few more.
  void wake_in_turn() { ring(kFanOut); }
  void wake_all() { ring(INT_MAX); }

 private:
  static constexpr uint32_t kFanOut = 4;
  // Long enough to bridge the host's work between two steps.
  static constexpr std::chrono::milliseconds kSpinTime{2};
  static constexpr int kSpinsPerYield = 512;

  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }

  void ring(uint32_t most) {
    if (count_ == 0) return;
    ++bell_;
    futex(FUTEX_WAKE_PRIVATE, most);
  }

  void futex(int operation, uint32_t value) { ::syscall(SYS_futex, &bell_, operation, value, nullptr); }

  std::atomic<uint32_t> count_ = 0;
  std::atomic<uint32_t> bell_ = 0;
};

}  // namespace aprhost::core
