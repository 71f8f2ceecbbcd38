// The flags that say what a model is asked.
#pragma once

#include "apps/cli/command.hpp"
#include "libs/chat/prompt.hpp"

namespace aprhost::app {

// --prompt, --file, --raw and --no-stdin, with system_options() and messages_options().
Options prompt_options();
// Whether a flag or the second operand gives one.
bool gives_prompt(const Invocation& invocation);
// From the flags and piped input, or `otherwise` if they give no text. There is at least one token.
chat::Prompt read_prompt(const Invocation& invocation, const tokenizer::Vocabulary& vocabulary,
                         std::optional<std::string_view> otherwise = std::nullopt);
// For a text that the user gave in another way.
chat::Prompt prompt_for_text(const Invocation& invocation, const tokenizer::Vocabulary& vocabulary,
                             const std::string& text,
                             const std::optional<std::string>& system = std::nullopt);

// --system and --system-file.
Options system_options();
// Call it once: the file may be a pipe.
std::optional<std::string> read_system_message(const Invocation& invocation);

// --messages, --no-think and --template-var.
Options messages_options();
// For an invocation that has --messages.
chat::Prompt read_messages_prompt(const Invocation& invocation, const tokenizer::Vocabulary& vocabulary);
void set_template_variables(const Invocation& invocation, chat::Conversation& conversation);
// For a name in chat::Prompt::unread.
void warn_of_unread(const Invocation& invocation, const std::string& name);

}  // namespace aprhost::app
