// One request to a loaded model, from its prompt to the sum of its events.
#pragma once

#include <atomic>
#include <optional>
#include <stop_token>

#include "libs/api/loaded_model.hpp"
#include "libs/runtime/stream.hpp"

namespace aprhost::api {

// For one thread at a time, but for `cancel`.
class Exchange {
 public:
  // Borrows `model`. Throws if the request cannot be obeyed.
  Exchange(LoadedModel& model, runtime::Request request);

  const std::vector<Token>& prompt() const { return prompt_; }
  // Names the bytes of the prompt that have no token, if there are any.
  const std::string& warning() const { return warning_; }

  // As Stream::pull, so it takes one step at most.
  std::vector<runtime::Event> pull();
  bool has_ended() const { return stream_->has_ended(); }
  // Pulls to the end, or the first failure. The events reach `on_event` between two steps, so it may use the
  // model.
  void finish(const std::function<void(const runtime::Event& event)>& on_event = {},
              const std::stop_token& stop = {});
  // Takes effect in the next `pull`. Safe in a signal handler.
  void cancel() noexcept { is_cancelled_ = true; }

  // One for each choice, so far. Throws the error of the first that has failed.
  const std::vector<runtime::Reply>& replies() const;

 private:
  const LoadedModel& model_;
  const uint64_t first_cancel_count_;
  std::atomic<bool> is_cancelled_ = false;
  std::vector<Token> prompt_;
  std::string warning_;
  std::vector<runtime::Reply> replies_;
  std::optional<sdk::Error> failure_;
  std::unique_ptr<runtime::Stream> stream_;
};

Finish public_finish(runtime::Finish finish);

}  // namespace aprhost::api
