// What a ChatReply holds.
#pragma once

#include <deque>

#include "aprhost/aprhost.hpp"
#include "libs/runtime/events.hpp"

namespace aprhost {
namespace api {

// Log-probabilities in their public form, with the alternatives that they point to.
class LogprobList {
 public:
  LogprobList(std::span<const runtime::Logprob> logprobs, const core::Tokenizer& tokenizer);
  LogprobList(const LogprobList&) = delete;
  LogprobList& operator=(const LogprobList&) = delete;

  ListView<TokenLogprob> view() const;

 private:
  std::vector<TokenLogprob> chosen_;
  std::deque<std::vector<TokenLogprob>> alternatives_;
};

}  // namespace api

struct ChatReply::Data {
  Data(std::vector<Token> prompt_tokens, const runtime::Reply& whole, const core::Tokenizer& tokenizer);

  std::vector<Token> prompt;
  runtime::Reply reply;
  std::vector<ToolCall> calls;
  api::LogprobList logprobs;
  ChatUsage usage;
};

}  // namespace aprhost
