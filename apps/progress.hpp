// A progress bar on stderr, drawn only if that is a terminal.
#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>

namespace aprhost::app {

// The bar leaves the screen when its work is done, or when it is destroyed. Thread-safe.
class ProgressBar {
 public:
  explicit ProgressBar(bool enabled = true);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // Cheap enough to call for every piece of work. The rate is measured since the total last changed.
  void update(std::string_view label, uint64_t done_bytes, uint64_t total_bytes);

 private:
  using Clock = std::chrono::steady_clock;

  void clear();

  const bool enabled_;
  std::mutex mutex_;
  bool visible_ = false;
  uint64_t total_bytes_ = 0;
  uint64_t first_bytes_ = 0;
  Clock::time_point started_;
  Clock::time_point drawn_;
};

}  // namespace aprhost::app
