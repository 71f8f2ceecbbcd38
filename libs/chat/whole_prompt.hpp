// A prompt that holds everything that was said, also where the chat template would skip some of it.
#pragma once

#include <functional>

#include "libs/chat/prompt.hpp"

namespace aprhost::chat {

class SkippedMessage : public sdk::Error {
 public:
  SkippedMessage(size_t index, std::string_view role);
  size_t index() const { return index_; }

 private:
  size_t index_;
};

using Adapter = std::function<void(Conversation& conversation)>;

// As chat_prompt, but messages that the template would refuse or leave out are first arranged in a way that
// it shows. Throws SkippedMessage for a message that has no such place. `adapt` is the last change before
// each rendering. Thread-safe.
Prompt whole_prompt(const tokenizer::Vocabulary& vocabulary, Conversation conversation,
                    const Adapter& adapt = {});

}  // namespace aprhost::chat
