#include "libs/chat/prompt.hpp"

#include "libs/chat/chat_template.hpp"
#include "libs/chat/template_check.hpp"
#include "libs/tokenizer/loss.hpp"

namespace aprhost::chat {
namespace {

void encode_prompt(const tokenizer::Vocabulary& vocabulary, bool add_special, Prompt& prompt) {
  std::string lost;
  prompt.tokens = vocabulary.tokenizer.encode(prompt.text, {add_special, prompt.spans, &lost});
  vocabulary.require_embeddings(prompt.tokens);
  prompt.warning = tokenizer::describe_loss(lost);
  tokenizer::warn_of_loss(lost);
}

}  // namespace

PromptTooLong::PromptTooLong(size_t count, bool exact)
    : sdk::Error(sdk::Status::kInferenceFailed,
                 sdk::concat("the prompt has ", exact ? "" : "over ", count, " tokens")),
      token_count(count),
      is_exact(exact) {}

Prompt chat_prompt(const tokenizer::Vocabulary& vocabulary, const Conversation& conversation) {
  const ChatTemplate chosen(vocabulary.chat_templates, vocabulary.special_tokens,
                            !conversation.tools().is(jinja::Kind::kNone));
  const jinja::Text text = chosen.render(conversation);
  Prompt prompt{
      .text = std::string(text.view().bytes()), .spans = text.spans(), .unread = chosen.unread(conversation)};
  sdk::with_subject(vocabulary.template_source, [&] { require_user_text(chosen, conversation, prompt); });
  encode_prompt(vocabulary, false, prompt);
  return prompt;
}

Prompt plain_prompt(const tokenizer::Vocabulary& vocabulary, std::string text, core::Origin origin) {
  Prompt prompt{.text = std::move(text)};
  if (origin != core::Origin::kTemplate && !prompt.text.empty())
    prompt.spans = {{0, prompt.text.size(), origin}};
  encode_prompt(vocabulary, true, prompt);

  std::vector<core::Token>& tokens = prompt.tokens;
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
