// What a chat template does with tools and reasoning. No template is known by name.
#pragma once

#include "libs/chat/prompt.hpp"
#include "libs/chat/reply_syntax.hpp"

namespace aprhost::chat {

struct ToolTraits {
  // Renders small conversations, and sees which parts come out and which parser reads the call back.
  static ToolTraits of(const tokenizer::Vocabulary& vocabulary);

  // Whether the template writes earlier calls and their results, and how.
  struct History {
    bool calls = false;
    bool results = false;
    bool result_ids = false;  // So their order does not matter.
    bool one_call_a_message = false;
    bool content_after_results = false;   // That of the message with the calls, and then it ends the turn.
    bool needs_reply_to_results = false;  // Before the user may speak again.
  };

  bool describes_tools = false;
  bool takes_tools_from_system = false;  // As JSON text in that message's `tools`, and not as a variable.
  bool takes_system = false;
  bool loses_system_before_a_result = false;  // It writes that only into a last message that is the user's.
  bool gives_first_message_to_user = false;   // With tools, whatever its role.
  bool loses_references = false;              // In a function's parameters.
  std::vector<std::string_view> lost_parameter_names;  // It takes them for keywords.
  History with_tools;
  History without_tools;  // A model may have another template for that.
  // Null if the template has a syntax of its own that is not implemented.
  const CallSyntax* syntax = nullptr;
};

// Whether the source of any of the model's templates holds the text.
bool templates_mention(const tokenizer::Vocabulary& vocabulary, std::string_view text);

// Those that the reply to this prompt may have.
ReasoningMarkers reasoning_markers(const tokenizer::Vocabulary& vocabulary, const Prompt& prompt);

}  // namespace aprhost::chat
