#include "libs/runtime/scheduler.hpp"

#include <chrono>
#include <future>

#include "aprhost/sdk/log.hpp"
#include "libs/engine/compile.hpp"

namespace aprhost::runtime {

Scheduler::Scheduler(std::unique_ptr<engine::Engine> engine) : engine_(std::move(engine)) { publish(); }

Scheduler::~Scheduler() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void Scheduler::submit(GroupId group, std::vector<engine::Request> requests) {
  post([this, group, requests = std::move(requests)]() mutable {
    for (engine::Request& request : requests) start(group, std::move(request));
  });
}

void Scheduler::follow_up(GroupId group, engine::Request request) {
  const std::lock_guard lock(mutex_);
  commands_.emplace(commands_.begin(), [this, group, request = std::move(request)]() mutable {
    start(group, std::move(request));
  });
}

void Scheduler::cancel(GroupId group) {
  post([this, group] {
    for (;;) {
      const auto next = unfinished_.lower_bound({group, 0});
      if (next == unfinished_.end() || next->first.first != group) return;
      engine_->cancel(next->second.id, true);  // Whoever stops a reply often goes on with the conversation.
    }
  });
}

void Scheduler::run_in_background(std::function<void()> on_failure) {
  on_failure_ = std::move(on_failure);
  thread_ = std::thread([this] { run(); });
}

engine::SwapReport Scheduler::swap(std::string_view name, const Compile& compile, engine::Transfer transfer) {
  // Only a swap replaces the engine's program, so the one that is read here stays.
  const std::lock_guard only_swap(swap_mutex_);
  const auto task = std::make_shared<std::packaged_task<engine::SwapReport()>>(
      [this, name, transfer, next = compile(engine_->program())]() mutable {
        if (failure_) throw sdk::Error(*failure_);
        const engine::SwapReport report = engine_->swap(std::move(next), transfer);
        engine::log_swap(name, engine_->program(), report);
        publish();
        return report;
      });
  std::future<engine::SwapReport> result = task->get_future();
  post([task] { (*task)(); });
  while (result.wait_for(std::chrono::seconds(0)) != std::future_status::ready) take_turn(false);
  return result.get();
}

Scheduler::Status Scheduler::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

void Scheduler::post(std::function<void()> command) {
  const std::lock_guard lock(mutex_);
  commands_.push_back(std::move(command));
  changed_.notify_all();
}

void Scheduler::take_turn(bool steps) {
  std::unique_lock lock(mutex_);
  if (is_in_turn_) return changed_.wait(lock, [this, before = turn_count_] { return turn_count_ != before; });
  is_in_turn_ = true;
  const std::vector<std::function<void()>> commands = std::exchange(commands_, {});
  lock.unlock();

  const auto guarded = [this](const std::function<void()>& work) {
    try {
      work();
    } catch (const std::exception& error) {
      fail(error);
    }
    publish();
  };
  for (const std::function<void()>& command : commands) guarded(command);
  if (steps && !unfinished_.empty()) guarded([this] { engine_->step(); });

  lock.lock();
  has_unfinished_ = !unfinished_.empty();
  is_in_turn_ = false;
  ++turn_count_;
  changed_.notify_all();
}

void Scheduler::run() {
  const auto has_work = [this] { return stopping_ || !commands_.empty() || has_unfinished_; };
  for (;;) {
    std::unique_lock lock(mutex_);
    if (status_.load.failed_steps == 0 || status_.failure) {
      changed_.wait(lock, has_work);
    } else if (!changed_.wait_for(lock, std::chrono::seconds(status_.backend_is_failing() ? 1 : 0),
                                  has_work)) {
      commands_.emplace_back([this] { probe(); });
    }
    if (stopping_) return;
    lock.unlock();
    advance();
  }
}

void Scheduler::probe() {
  start(kProbeGroup, {.prompt = {0},
                      .max_tokens = 1,
                      .on_token = [](int32_t) { return true; },
                      .on_finish = [](const engine::Outcome&) {},
                      .on_error = [](const sdk::Error&) {}});
}

void Scheduler::start(GroupId group, engine::Request request) {
  if (failure_) return request.on_error(*failure_);
  const Key key{group, started_count_++};
  unfinished_[key].on_error = std::move(request.on_error);
  request.on_error = [this, key](const sdk::Error& error) { end_with_error(key, error); };
  request.on_finish = [this, key, on_finish = std::move(request.on_finish)](const engine::Outcome& outcome) {
    unfinished_.erase(key);
    on_finish(outcome);
  };
  try {
    const engine::Engine::RequestId id = engine_->submit(std::move(request));
    if (unfinished_.contains(key)) unfinished_[key].id = id;
  } catch (const sdk::Error& error) {
    end_with_error(key, error);
  }
}

void Scheduler::end_with_error(Key key, const sdk::Error& error) {
  {
    const std::lock_guard lock(mutex_);
    status_.last_error = error.what();
  }
  if (const auto node = unfinished_.extract(key)) node.mapped().on_error(error);
}

void Scheduler::fail(const std::exception& error) {
  failure_.emplace(sdk::Status::kInferenceFailed, sdk::concat("the engine has failed: ", error.what()));
  publish();
  while (!unfinished_.empty()) end_with_error(unfinished_.begin()->first, *failure_);
  if (on_failure_) on_failure_();
}

void Scheduler::publish() {
  const std::lock_guard lock(mutex_);
  status_.backend = engine_->program().backend_id();
  status_.device = engine_->program().device_description();
  const bool was_failing = status_.backend_is_failing();
  status_.load = engine_->load();
  if (on_failure_ && status_.backend_is_failing() != was_failing) {
    sdk::warn(was_failing ? "ready again, on " : "not ready, because every step fails on ", status_.backend);
  }
  status_.failure = failure_;
}

}  // namespace aprhost::runtime
