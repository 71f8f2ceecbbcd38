// From the tokens of one reply to its text, reasoning, calls and log-probabilities.
#pragma once

#include <deque>

#include "libs/engine/engine.hpp"
#include "libs/engine/stop_strings.hpp"
#include "libs/runtime/events.hpp"
#include "libs/runtime/plan.hpp"

namespace aprhost::runtime {

// It yields neither Progress nor a last event.
class ReplyDecoder {
 public:
  // Borrows the tokenizer.
  ReplyDecoder(const Plan& plan, const core::Tokenizer& tokenizer, uint32_t choice, Sink sink);

  // Of the next token of a prompt that is scored, or else of the reply.
  void score(const engine::Logprobs& logprobs);
  void push(core::Token token);
  // Yields what was held back. Call it once, however the reply ended.
  void finish(chat::ReplyParser::Ending ending);

  // Whether a stop string has ended the reply.
  bool stopped() const { return stops_.stopped(); }
  // The sum of the deltas so far.
  const chat::Reply& reply() const { return reply_; }

 private:
  // It waits for its text.
  struct HeldLogprob {
    Logprob logprob;
    size_t byte_offset;  // In the reply.
  };

  void yield_first_prompt_token();
  void show(const std::vector<chat::Delta>& deltas);
  void release_logprobs_before(size_t byte_offset);
  void send(chat::Delta delta);

  uint32_t choice_;
  Sink sink_;
  core::Tokenizer::Decoder decoder_;
  chat::ReplyParser parser_;
  engine::StopStrings stops_;
  chat::Reply reply_;
  size_t decoded_bytes_ = 0;
  size_t withheld_bytes_ = 0;  // Of the content, by `stops_`.
  size_t character_count_;     // Of the prompt, and what was decoded.

  std::deque<HeldLogprob> held_;
  std::optional<core::Token> first_prompt_token_;  // Until it has been yielded.
  std::deque<size_t> prompt_offsets_;  // In characters, of the prompt's tokens that are yet to be scored.
};

}  // namespace aprhost::runtime
