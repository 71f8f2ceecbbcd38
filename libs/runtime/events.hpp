// What a request yields, and the reply that is its sum.
#pragma once

#include <functional>
#include <optional>
#include <variant>
#include <vector>

#include "aprhost/abi/backend.h"
#include "aprhost/sdk/error.hpp"
#include "core/tokenizer.hpp"
#include "libs/chat/reply_parser.hpp"

namespace aprhost::runtime {

// A step has left a part of the prompt to do.
struct Progress {
  size_t done_tokens;
  size_t prompt_tokens;
};

// The natural logarithm of the model's own probability. It comes just before the text that its token begins,
// so that it cannot give a stop string away.
struct Logprob {
  core::Token token;
  std::optional<float> value;        // The first token of a prompt has none.
  std::vector<aprh_candidate> best;  // Best first, with the logarithm as `logit`.
  size_t character_offset = 0;       // In the prompt's text followed by the reply's.
  bool is_of_prompt = false;
};

// A token of the reply. It follows whatever text it has completed.
struct Drawn {
  core::Token token;
};

enum class Finish : uint8_t { kStop, kCalls, kMaxTokens, kContextFull, kCancelled };

struct Usage {
  size_t prompt_tokens = 0;
  size_t cached_tokens = 0;  // Of the prompt.
  size_t reply_tokens = 0;
  size_t drafted_tokens = 0;
  size_t accepted_tokens = 0;
  double prompt_seconds = 0;  // From the submission to the first token.
  double reply_seconds = 0;   // From the first token to the last.
};

struct End {
  Finish finish = Finish::kStop;
  Usage usage;
  uint64_t seed = 0;  // Of the choice.
};

struct Failure {
  sdk::Error error;
  bool is_invalid_reply = false;  // The model finished, but what it wrote breaks the schema.
};

// chat::Delta is content, reasoning, the start of a call or more of its arguments. The last event of each
// choice is an End or a Failure.
struct Event {
  uint32_t choice;
  std::variant<Progress, Logprob, chat::Delta, Drawn, End, Failure> what;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&what);
  }
  bool is_last() const { return as<End>() != nullptr || as<Failure>() != nullptr; }
};

using Sink = std::function<void(Event event)>;

// Of one choice.
struct Reply : chat::Reply {
  // Throws the error of a Failure.
  void add(const Event& event);

  std::vector<core::Token> tokens;
  std::vector<Logprob> logprobs;
  End end;
};

}  // namespace aprhost::runtime
