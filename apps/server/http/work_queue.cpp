#include "apps/server/http/work_queue.hpp"

#include <utility>

#include "apps/server/http/http.hpp"

namespace aprhost::server {

WorkQueue::WorkQueue(unsigned thread_count, unsigned large_count) : room_for_large_(large_count) {
  for (unsigned i = 0; i < thread_count; ++i) threads_.emplace_back([this] { run(); });
}

WorkQueue::~WorkQueue() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

void WorkQueue::post(Origin origin, std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  waiting_.push_back(
      {std::move(origin.client), origin.body_bytes, started_bytes_ + origin.body_bytes, std::move(work)});
  changed_.notify_one();
}

// The end, if none may start.
std::list<WorkQueue::Job>::iterator WorkQueue::next_job() {
  const auto rank = [&](const Job& job) { return std::pair(running_clients_.count(job.client), job.due); };
  auto best = waiting_.end();
  for (auto job = waiting_.begin(); job != waiting_.end(); ++job) {
    if (job->body_bytes > kSmallBodyBytes && room_for_large_ == 0) continue;
    if (best == waiting_.end() || rank(*job) < rank(*best)) best = job;
  }
  return best;
}

void WorkQueue::run() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const auto next = next_job();
    if (next == waiting_.end()) {
      changed_.wait(lock);
      continue;
    }
    Job job = std::move(*next);
    waiting_.erase(next);
    const bool is_large = job.body_bytes > kSmallBodyBytes;
    const auto running = running_clients_.insert(job.client);
    started_bytes_ += job.body_bytes;
    if (is_large) --room_for_large_;
    lock.unlock();
    std::exchange(job.work, nullptr)();
    lock.lock();
    running_clients_.erase(running);
    if (is_large) {
      ++room_for_large_;
      changed_.notify_one();
    }
  }
}

}  // namespace aprhost::server
