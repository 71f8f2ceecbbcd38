#include "libs/chat/prompt.hpp"

#include "libs/chat/chat_template.hpp"
#include "libs/chat/continuation.hpp"
#include "libs/chat/template_check.hpp"
#include "libs/tokenizer/length_gauge.hpp"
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

void require_at_most(size_t max_tokens, const Prompt& prompt) {
  if (prompt.tokens.size() > max_tokens) throw PromptTooLong(prompt.tokens.size(), true);
}

void require_nearly_fitting(const tokenizer::Vocabulary& vocabulary, std::string_view text,
                            size_t max_tokens) {
  tokenizer::LengthGauge gauge(vocabulary, max_tokens);
  if (gauge.is_far_over({}, text)) throw PromptTooLong(gauge.least_tokens(), false);
}

jinja::Text render_within_limit(const tokenizer::Vocabulary& vocabulary, const ChatTemplate& chosen,
                                const Conversation& conversation) {
  struct FarOver {};
  tokenizer::LengthGauge gauge(vocabulary, conversation.max_prompt_tokens());
  try {
    return chosen.render(conversation, [&](std::string_view written, std::string_view more) {
      if (gauge.is_far_over(written, more)) throw FarOver();
    });
  } catch (const FarOver&) {
    throw PromptTooLong(gauge.least_tokens(), false);
  }
}

}  // namespace

PromptTooLong::PromptTooLong(size_t count, bool exact)
    : sdk::Error(sdk::Status::kInferenceFailed,
                 sdk::concat("the prompt has ", exact ? "" : "over ", count, " tokens")),
      token_count(count),
      is_exact(exact) {}

Prompt chat_prompt(const tokenizer::Vocabulary& vocabulary, const Conversation& conversation) {
  const ChatTemplate chosen(vocabulary, conversation);
  const auto render = [&](const Conversation& given) {
    return render_within_limit(vocabulary, chosen, given);
  };
  const Continuation rendered = conversation.continues() == Continues::kNothing
                                    ? Continuation{render(conversation)}
                                    : render_continuation(vocabulary, conversation, render);
  Prompt prompt{.text = std::string(rendered.text.view().bytes()),
                .spans = rendered.text.spans(),
                .unread = chosen.unread(conversation),
                .continues = rendered.part};
  sdk::with_subject(vocabulary.template_source, [&] { require_user_text(chosen, conversation, prompt); });
  // A continued text may have been added after the template had run.
  if (rendered.part != Continues::kNothing)
    require_nearly_fitting(vocabulary, prompt.text, conversation.max_prompt_tokens());
  encode_prompt(vocabulary, false, prompt);
  require_at_most(conversation.max_prompt_tokens(), prompt);
  return prompt;
}

Prompt plain_prompt(const tokenizer::Vocabulary& vocabulary, std::string_view text, core::Origin origin,
                    size_t max_tokens) {
  require_nearly_fitting(vocabulary, text, max_tokens);
  Prompt prompt{.text = std::string(text)};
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
  require_at_most(max_tokens, prompt);
  return prompt;
}

}  // namespace aprhost::chat
