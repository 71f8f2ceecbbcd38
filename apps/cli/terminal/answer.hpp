// The replies to one request of `run` or `chat`, and their report in JSON.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "libs/runtime/runner.hpp"

namespace aprhost::app {

// It is the sum of the request's events.
class Answer {
 public:
  explicit Answer(const runtime::Plan& plan);

  void add(const runtime::Event& event);
  bool has_ended() const { return unfinished_count_ == 0; }

  // Of the first choice.
  const runtime::Reply& reply() const { return choices_.front().reply; }
  // Throws if a reply could not be generated at all.
  void require_generated() const;
  // Throws also if one is invalid, or was cut where it had to have a certain form.
  void require_sound() const;
  bool is_sound() const;

  // What `run --json` prints. Call it before the backend changes again.
  nlohmann::ordered_json report(const runtime::Runner& runner) const;

 private:
  struct Choice {
    runtime::Reply reply;
    std::optional<runtime::Failure> failure;
  };

  std::optional<sdk::Error> fault_of(const Choice& choice) const;
  nlohmann::ordered_json describe(const Choice& choice, const core::Tokenizer& tokenizer) const;

  std::vector<core::Token> prompt_tokens_;
  std::string warning_;
  chat::ReplyRules rules_;
  bool has_logprobs_;
  std::vector<Choice> choices_;
  size_t unfinished_count_;
};

// The longest sequence that a plan can come to.
uint32_t most_tokens_of(const runtime::Plan& plan);

}  // namespace aprhost::app
