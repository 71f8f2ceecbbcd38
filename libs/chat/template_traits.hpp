// What a chat template does with tools and reasoning. No template is known by name.
#pragma once

#include <optional>

#include "libs/chat/prompt.hpp"
#include "libs/chat/reply_syntax.hpp"

namespace aprhost::chat {

struct ToolTraits {
  // Renders small conversations, and sees which parts come out and which parser reads the call back.
  static ToolTraits of(const tokenizer::Vocabulary& vocabulary);

  // Whether the template writes earlier calls and their results.
  struct History {
    bool calls = false;
    bool results = false;
  };

  bool describes_tools = false;
  bool takes_system = false;
  bool loses_system_before_a_result = false;  // It writes that only into a last message that is the user's.
  History with_tools;
  History without_tools;  // A model may have another template for that.
  // Empty if the template has a syntax of its own that is not implemented.
  std::optional<CallSyntax> syntax;
};

// Whether the source of any of the model's templates holds the text.
bool templates_mention(const tokenizer::Vocabulary& vocabulary, std::string_view text);

// Those that the reply to this prompt may have.
ReasoningMarkers reasoning_markers(const tokenizer::Vocabulary& vocabulary, const Prompt& prompt);

}  // namespace aprhost::chat
