// One reply to a plan, from its request to the engine until its last event.
#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "libs/runtime/reply_decoder.hpp"
#include "libs/runtime/scheduler.hpp"

namespace aprhost::runtime {

// What the choices of a plan share.
struct Submission {
  Model model;
  Plan plan;
  Sink sink;
  Scheduler& scheduler;
  Scheduler::GroupId group;
  std::chrono::steady_clock::time_point time = std::chrono::steady_clock::now();
};

// The engine's request keeps it alive. Once that is submitted, only the thread that steps the engine touches
// it.
class Choice : public std::enable_shared_from_this<Choice> {
 public:
  // A reply that breaks its schema is drawn this often in all, unless it is streamed.
  static constexpr uint32_t kMaxAttempts = 4;

  Choice(std::shared_ptr<const Submission> submission, uint32_t index);

  // Starts the reply afresh.
  engine::Request next_attempt();

 private:
  engine::Sampling sampling() const;
  bool take(core::Token token);
  void finish(const engine::Outcome& outcome);
  std::optional<std::string> find_fault() const;
  void reject(const std::string& fault);
  void fail(const sdk::Error& error) const;
  void yield(Event event);

  const std::shared_ptr<const Submission> submission_;
  const Plan& plan_;
  const uint32_t index_;
  const bool holds_back_;  // Until the reply has been checked.

  uint32_t attempt_count_ = 0;
  std::optional<ReplyDecoder> decoder_;
  std::vector<Event> held_;
  Usage usage_;
};

}  // namespace aprhost::runtime
