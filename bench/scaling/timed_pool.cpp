#include "bench/scaling/timed_pool.hpp"

#include <utility>

#include "aprhost/sdk/boundary.hpp"

namespace aprhost::scaling {
namespace {

TimedPool* current_pool = nullptr;

}  // namespace

TimedPool::TimedPool(const aprh_threads_api& real, Clock now)
    : real_(real), table_(real), now_(std::move(now)) {
  current_pool = this;
  table_.lease = [](uint32_t thread_count) { return current_pool->lease(thread_count); };
  table_.run = [](aprh_team*, const aprh_loop* loop) { current_pool->run(*loop); };
  table_.release = [](aprh_team*) { current_pool->release(); };
}

Profile TimedPool::record(Mode mode, const std::function<void()>& work) {
  mode_ = mode;
  profile_.clear();
  loop_counts_.clear();
  span_start_ = now_();
  work();
  add(kEngine, now_());
  return std::move(profile_);
}

aprh_team* TimedPool::lease(uint32_t thread_count) {
  if (thread_count_ != 0) return nullptr;
  if (mode_ == Mode::kReal && (real_team_ = real_.lease(thread_count)) == nullptr) return nullptr;
  const Nanoseconds end = now_();
  thread_count_ = std::max(thread_count, 1U);
  if (mode_ == Mode::kSimulated) virtual_team_.emplace(thread_count_, now_);
  add(kEngine, end);
  return sdk::wrap<aprh_team>(this);
}

void TimedPool::run(const aprh_loop& loop) {
  if (mode_ == Mode::kSkipped) return;
  const Nanoseconds start = now_();
  const std::string_view label = loop.label != nullptr ? loop.label : kEngine;
  Nanoseconds time = 0;
  if (mode_ == Mode::kReal) {
    real_.run(real_team_, &loop);
    time = now_() - start;
  } else {
    const std::string name(label);
    time = virtual_team_->run(loop, piece_times_[{name, loop_counts_[name]++, loop.count}]);
  }
  add(label, start, time, core::Cut::is_shared(loop, thread_count_));
}

void TimedPool::release() {
  if (mode_ == Mode::kReal) real_.release(real_team_);
  thread_count_ = 0;
}

void TimedPool::add(std::string_view label, Nanoseconds end, Nanoseconds loop_time, bool is_shared) {
  profile_.push_back(
      {std::string(label), end - span_start_ + (is_shared ? 0 : loop_time), is_shared ? loop_time : 0});
  span_start_ = now_();
}

}  // namespace aprhost::scaling
