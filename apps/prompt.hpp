// The flags that say what a model is asked.
#pragma once

#include "apps/command.hpp"
#include "libs/chat/prompt.hpp"

namespace aprhost::app {

// --prompt, --file, --raw and --system, with messages_options().
Options prompt_options();
// Reads piped input if no flag gives a prompt. There is at least one token.
chat::Prompt read_prompt(const Invocation& invocation, const tokenizer::Vocabulary& vocabulary);

// --messages, --no-think and --template-var.
Options messages_options();
// For an invocation that has --messages.
chat::Prompt read_messages_prompt(const Invocation& invocation, const tokenizer::Vocabulary& vocabulary);

}  // namespace aprhost::app
