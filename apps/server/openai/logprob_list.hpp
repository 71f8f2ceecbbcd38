// The `logprobs` member of a choice, as JSON text: as a tree of values it would take ten times the memory.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "apps/server/openai/task.hpp"

namespace aprhost::server {

struct ScoredToken {
  core::Token token;
  std::optional<float> logprob;  // A prompt's first token has none.
  std::vector<aprh_candidate> best;
  size_t character_offset;  // In the prompt and the reply together.
};

class LogprobList {
 public:
  // Borrows the tokenizer.
  LogprobList(Api api, const core::Tokenizer& tokenizer) : api_(api), tokenizer_(tokenizer) {}

  bool empty() const { return arrays_[0].empty(); }
  void add(const ScoredToken& scored);
  // What was added since the last call.
  std::string take();

 private:
  Api api_;
  const core::Tokenizer& tokenizer_;
  std::array<std::string, 4> arrays_;  // Their items, without brackets. A chat has one array.
};

}  // namespace aprhost::server
