// Whether a thread has to share its core with other threads that are busy.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <utility>

namespace aprhost::core {

// For one thread. It allocates nothing, and most calls only count.
class ContentionWatch {
 public:
  // Whether the thread has waited for a processor for a good part of a period that has just ended. Where the
  // system does not say, as in a sandbox, that is assumed.
  bool finds_contention() {
    if (++call_count_ % kCallsPerLook != 0) return false;
    const Clock::time_point now = Clock::now();
    if (now - start_ < kPeriod) return false;
    const Clock::duration period = now - std::exchange(start_, now);
    const std::optional<Clock::duration> before = std::exchange(waited_, run_queue_time());
    return !waited_ || (before && (*waited_ - *before) * kWaitDivisor > period);
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr uint32_t kCallsPerLook = 8;
  // Several time slices.
  static constexpr std::chrono::milliseconds kPeriod{25};
  // One busy rival takes half the time or more, and the system's own threads far less than a fifth.
  static constexpr int kWaitDivisor = 5;

  // The file has the nanoseconds that the thread has run, and then those that it has waited to run.
  static std::optional<Clock::duration> run_queue_time() {
    char text[64] = {};
    const int file = ::open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
    if (file < 0) return std::nullopt;
    const char* second = ::read(file, text, sizeof text - 1) > 0 ? std::strchr(text, ' ') : nullptr;
    ::close(file);
    if (second == nullptr) return std::nullopt;
    return std::chrono::nanoseconds(std::strtoll(second, nullptr, 10));
  }

  uint32_t call_count_ = 0;
  Clock::time_point start_;
  std::optional<Clock::duration> waited_;  // Up to `start_`.
};

}  // namespace aprhost::core
