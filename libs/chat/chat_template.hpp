// From a conversation to the text that a model was trained to read.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "libs/chat/conversation.hpp"
#include "libs/jinja/template.hpp"
#include "libs/tokenizer/vocabulary.hpp"

namespace aprhost::chat {

// The one of a model's templates that suits a conversation, parsed. Immutable and thread-safe.
class ChatTemplate {
 public:
  using Named = std::map<std::string, std::string>;

  // Takes "tool_use" if there are tools and such a template, else "default", as transformers does.
  ChatTemplate(const Named& sources, const Named& special_tokens, bool has_tools);
  // The same, but each of a vocabulary's templates is parsed only once.
  ChatTemplate(const tokenizer::Vocabulary& vocabulary, const Conversation& conversation);

  // Ready for the assistant's turn, unless the conversation sets add_generation_prompt to false or continues
  // its last message.
  jinja::Text render(const Conversation& conversation, const jinja::OutputWatcher& watcher = {}) const;
  // What the conversation supplies and the template never reads: "tools", or names of variables.
  std::vector<std::string> unread(const Conversation& conversation) const;

 private:
  using Parser = std::function<jinja::Template(const std::string& name)>;

  ChatTemplate(const std::string& name, const Parser& parse, const Named& special_tokens);

  std::string subject_;
  jinja::Template template_;
  jinja::Dict defaults_;
};

}  // namespace aprhost::chat
