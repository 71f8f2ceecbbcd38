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
  enum class Unit { kBytes, kTokens };

  explicit ProgressBar(bool enabled = true, Unit unit = Unit::kBytes);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // Cheap enough to call for every piece of work. The rate is measured since the total last changed.
  // Like stop_if_signalled, it throws if the work is to stop.
  void update(std::string_view label, uint64_t done, uint64_t total);

 private:
  using Clock = std::chrono::steady_clock;

  void clear();
  std::string format(uint64_t amount) const;

  const bool enabled_;
  const Unit unit_;
  std::mutex mutex_;
  bool visible_ = false;
  uint64_t total_ = 0;
  uint64_t first_done_ = 0;
  Clock::time_point started_;
  Clock::time_point drawn_;
};

}  // namespace aprhost::app
