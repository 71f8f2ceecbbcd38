// From the tokens of one reply to items of a response's `choices`, as JSON text.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "apps/server/openai/logprob_list.hpp"
#include "apps/server/openai/task.hpp"
#include "libs/engine/stop_strings.hpp"

namespace aprhost::server {

// A streamed reply gives items as it goes; another gives one when it is finished.
class ChoiceWriter {
 public:
  // Of the task's choice `index`. Borrows the tokenizer.
  ChoiceWriter(const Task& task, size_t index, const core::Tokenizer& tokenizer);

  // Of the next token of a prompt that is scored, or else of the reply.
  void score(const engine::Logprobs& logprobs);
  // False once a stop string has ended the reply.
  bool push(core::Token token);
  // Returns the finish reason.
  std::string_view finish(engine::Finish finish);

  // The items since the last call.
  std::vector<std::string> take_items() { return std::exchange(items_, {}); }

 private:
  // Its log-probability waits with its text, or it would give a stop string away.
  struct HeldToken {
    ScoredToken scored;
    size_t byte_offset;  // In the reply.
  };

  void show(const std::vector<chat::Delta>& deltas);
  void release_tokens_before(size_t byte_offset);
  void send(const chat::Delta& delta);
  void add_item(Fields::Json body, std::string_view finish_reason = {});

  Api api_;
  size_t index_;
  bool streams_;
  bool has_logprobs_;
  std::string echo_;

  core::Tokenizer::Decoder decoder_;
  chat::ReplyParser parser_;
  engine::StopStrings stops_;
  chat::Reply reply_;  // What has passed the stop strings.
  size_t decoded_bytes_ = 0;
  size_t withheld_bytes_ = 0;  // Of the content, by `stops_`.
  size_t character_count_;     // Of the prompt, and what was decoded.

  std::deque<HeldToken> held_;
  std::deque<size_t> prompt_offsets_;  // In characters, of the prompt's tokens that are yet to be scored.
  LogprobList logprobs_;
  std::vector<std::string> items_;
};

}  // namespace aprhost::server
