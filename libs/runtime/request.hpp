// What every front end asks of a model.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "libs/chat/assistant.hpp"
#include "libs/engine/cache.hpp"
#include "libs/runtime/sampling.hpp"

namespace aprhost::runtime {

// A prompt without the chat template.
struct PlainText {
  std::string text;
  core::Origin origin = core::Origin::kMessage;  // With kTemplate, special tokens written in it are parsed.
};

struct TokenIds {
  std::vector<core::Token> tokens;
  bool continues_text = true;  // The reply goes on from plain text, so its leading space is kept.
};

struct Request {
  // The reply to a conversation is parsed into reasoning, content and calls. The reply to the others is all
  // content, unless there is a schema.
  std::variant<chat::Conversation, PlainText, TokenIds> input;
  // Variables of the conversation that the template need not read. Any other that it ignores is refused.
  std::vector<std::string> hints;
  chat::ReplyRules rules;

  SamplingOptions sampling;
  SamplingDefaults defaults = SamplingDefaults::kModel;
  uint32_t choice_count = 1;           // Each has the next seed.
  std::optional<uint32_t> max_tokens;  // Empty to go on until the context is full.
  std::vector<std::string> stops;      // They apply to the content alone.
  bool ignores_eos = false;

  std::optional<uint32_t> top_logprob_count;  // Empty if no log-probabilities are wanted.
  bool scores_prompt = false;                 // The prompt's tokens get theirs too.

  // If false, a reply that must be checked against its schema is held back until it has passed, and one that
  // fails is drawn again.
  bool streams = false;

  std::string client;  // Clients get fair shares of the engine.
  engine::CacheScope cache_scope;
};

}  // namespace aprhost::runtime
