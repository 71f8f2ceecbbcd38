// From a conversation or plain text to the tokens that a model starts from.
#pragma once

#include <string>
#include <vector>

#include "libs/chat/conversation.hpp"
#include "libs/tokenizer/vocabulary.hpp"

namespace aprhost::chat {

struct Prompt {
  std::string text;
  std::vector<core::Token> tokens;
  std::vector<core::TextSpan> spans;  // The parts of `text` that are not the template's.
  std::vector<std::string> unread;    // See ChatTemplate::unread.
  std::string warning;  // Names the bytes that have no token, if there are any. It has been logged.
  Continues continues = Continues::kNothing;  // What the text ends in the middle of.
};

// The prompt has more tokens than the caller allowed.
class PromptTooLong : public sdk::Error {
 public:
  PromptTooLong(size_t token_count, bool is_exact);

  size_t token_count;
  bool is_exact;  // If false, counting stopped there and the prompt has more.
};

// Through the model's chat template, which alone decides whether there is a BOS. Thread-safe. Throws
// kCannotLoad if the template leaves out the user's text. Both throw kBadArgument for a token that the
// network has no embedding for, and PromptTooLong past the limit.
Prompt chat_prompt(const tokenizer::Vocabulary& vocabulary, const Conversation& conversation);

// Without a template. The tokenizer adds its BOS, unless the text starts with one. With kTemplate as the
// origin, special tokens written in the text are parsed.
Prompt plain_prompt(const tokenizer::Vocabulary& vocabulary, std::string_view text, core::Origin origin,
                    size_t max_tokens = SIZE_MAX);

}  // namespace aprhost::chat
