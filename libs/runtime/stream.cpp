#include "libs/runtime/stream.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

namespace aprhost::runtime {

// Shared with the sink, which may outlive the stream.
class Stream::Inbox {
 public:
  void put(Event event) {
    const std::lock_guard lock(mutex_);
    events_.push_back(std::move(event));
  }

  std::vector<Event> take() {
    const std::lock_guard lock(mutex_);
    return std::exchange(events_, {});
  }

 private:
  std::mutex mutex_;
  std::vector<Event> events_;
};

Stream::Stream(Runner& runner, Plan plan)
    : runner_(runner),
      inbox_(std::make_shared<Inbox>()),
      unfinished_count_(plan.request.choice_count),
      ticket_(runner.submit(std::move(plan), std::bind_front(&Inbox::put, inbox_))) {}

Stream::~Stream() {
  if (!has_ended()) cancel();
}

std::vector<Event> Stream::pull() {
  std::vector<Event> events = inbox_->take();
  if (events.empty() && !has_ended()) {
    runner_.advance();
    events = inbox_->take();
  }
  unfinished_count_ -= std::ranges::count_if(events, &Event::is_last);
  return events;
}

std::vector<Reply> answer(Runner& runner, Plan plan) {
  std::vector<Reply> replies(plan.request.choice_count);
  for (Stream stream(runner, std::move(plan)); !stream.has_ended();) {
    for (const Event& event : stream.pull()) replies[event.choice].add(event);
  }
  return replies;
}

}  // namespace aprhost::runtime
