// A prompt that ends inside the conversation's last message, so that the reply goes on from it.
#pragma once

#include <functional>

#include "libs/chat/conversation.hpp"
#include "libs/tokenizer/vocabulary.hpp"

namespace aprhost::chat {

struct Continuation {
  jinja::Text text;
  Continues part = Continues::kNothing;  // Also where the message is empty, so that the reply starts afresh.
};

using Renderer = std::function<jinja::Text(const Conversation& conversation)>;

// Throws kBadArgument for reasoning that the model has no way to write.
Continuation render_continuation(const tokenizer::Vocabulary& vocabulary, const Conversation& conversation,
                                 const Renderer& render);

}  // namespace aprhost::chat
