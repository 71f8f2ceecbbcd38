// A chat template must show the user's text. One that does not, such as a saved error page, would have the
// model answer a prompt that it never saw.
#pragma once

#include <string>

#include "aprhost/sdk/container.hpp"
#include "libs/chat/chat_template.hpp"
#include "libs/chat/prompt.hpp"

namespace aprhost::chat {

// Throws kCannotLoad if `prompt`, which the template made of the conversation, lacks the last user message.
void require_user_text(const ChatTemplate& chosen, const Conversation& conversation, const Prompt& prompt);

// The same before there is a conversation. A template that fails in another way passes, since other tools or
// other conversations may still run it.
void require_sound_templates(const tokenizer::Vocabulary& vocabulary);

// Gives a model the templates in the file in place of its own. Every error names the file.
void use_template_file(const std::string& path, sdk::Container& model);

}  // namespace aprhost::chat
