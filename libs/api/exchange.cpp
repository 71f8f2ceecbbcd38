#include "libs/api/exchange.hpp"

namespace aprhost::api {

Exchange::Exchange(LoadedModel& model, runtime::Request request)
    : model_(model), first_cancel_count_(model.cancel_count()), replies_(request.choice_count) {
  runtime::Plan plan = model.prepare(std::move(request));
  prompt_ = plan.turn.prompt.tokens;
  warning_ = plan.turn.prompt.warning;
  stream_ = std::make_unique<runtime::Stream>(model.runner(), std::move(plan));
}

std::vector<runtime::Event> Exchange::pull() {
  if (!has_ended() && (is_cancelled_ || model_.cancel_count() != first_cancel_count_)) stream_->cancel();
  std::vector<runtime::Event> events = stream_->pull();
  for (const runtime::Event& event : events) {
    const auto* failure = event.as<runtime::Failure>();
    if (failure == nullptr) {
      replies_[event.choice].add(event);
    } else if (!failure_) {
      failure_ = failure->error;
    }
  }
  return events;
}

void Exchange::finish(const std::function<void(const runtime::Event& event)>& on_event,
                      const std::stop_token& stop) {
  while (!has_ended() && !failure_) {
    if (stop.stop_requested()) cancel();
    for (const runtime::Event& event : pull()) {
      if (on_event) on_event(event);
    }
  }
}

const std::vector<runtime::Reply>& Exchange::replies() const {
  if (failure_) throw sdk::Error(*failure_);
  return replies_;
}

Finish public_finish(runtime::Finish finish) {
  switch (finish) {
    case runtime::Finish::kMaxTokens: return Finish::kMaxTokens;
    case runtime::Finish::kContextFull: return Finish::kContextFull;
    case runtime::Finish::kCancelled: return Finish::kCancelled;
    default: return Finish::kStop;
  }
}

}  // namespace aprhost::api
