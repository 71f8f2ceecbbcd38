#include "libs/chat/prompt.hpp"

#include "libs/chat/chat_template.hpp"

namespace aprhost::chat {

Prompt chat_prompt(const tokenizer::Vocabulary& vocabulary, const Conversation& conversation) {
  const ChatTemplate chosen(vocabulary.chat_templates, vocabulary.special_tokens,
                            !conversation.tools().is(jinja::Kind::kNone));
  const jinja::Text text = chosen.render(conversation);
  Prompt prompt{
      .text = std::string(text.view().bytes()), .spans = text.spans(), .unread = chosen.unread(conversation)};
  prompt.tokens = vocabulary.tokenizer.encode(prompt.text, {.spans = prompt.spans});
  return prompt;
}

Prompt plain_prompt(const tokenizer::Vocabulary& vocabulary, std::string text, core::Origin origin) {
  Prompt prompt{.text = std::move(text)};
  if (origin != core::Origin::kTemplate && !prompt.text.empty())
    prompt.spans = {{0, prompt.text.size(), origin}};
  std::vector<core::Token>& tokens = prompt.tokens;
  tokens = vocabulary.tokenizer.encode(prompt.text, {.add_special = true, .spans = prompt.spans});

  const auto bos = vocabulary.special_tokens.find("bos_token");
  const bool doubled = bos != vocabulary.special_tokens.end() && tokens.size() > 1 &&
                       tokens[0] == tokens[1] && vocabulary.tokenizer.piece(tokens[0]) == bos->second;
  if (doubled) {
    const std::vector<core::Token> added = vocabulary.tokenizer.encode("", {.add_special = true});
    if (!added.empty() && added[0] == tokens[0]) tokens.erase(tokens.begin());
  }
  return prompt;
}

}  // namespace aprhost::chat
