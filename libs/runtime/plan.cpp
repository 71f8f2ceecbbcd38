#include "libs/runtime/plan.hpp"

#include <algorithm>

#include "libs/engine/stop_strings.hpp"

namespace aprhost::runtime {
namespace {

// Some clients always send these, and a template that has no use for them is already obeying.
bool holds_anyway(const std::string& name, const chat::Conversation& conversation,
                  const tokenizer::Vocabulary& vocabulary) {
  const jinja::Value* value = conversation.variables().find(jinja::Value::of_text(name));
  if (name == "add_generation_prompt") return value != nullptr && value->truthy();
  const auto may_think = [](const auto& named) { return named.second.find("think") != std::string::npos; };
  return name == "enable_thinking" && value != nullptr && !value->truthy() &&
         std::ranges::none_of(vocabulary.chat_templates, may_think);
}

chat::Turn turn_of_conversation(const Model& model, const chat::Conversation& conversation,
                                const Request& request) {
  chat::Turn turn = model.assistant().prepare(conversation, request.rules);
  std::erase_if(turn.prompt.unread, [&](const std::string& name) {
    if (std::ranges::count(request.hints, name) != 0) return false;
    if (holds_anyway(name, conversation, model.vocabulary())) return true;
    throw BadField(name, "would have no effect, because this model's chat template never reads it");
  });
  return turn;
}

chat::Turn turn_of(const Model& model, const Request& request) {
  if (const auto* conversation = std::get_if<chat::Conversation>(&request.input))
    return turn_of_conversation(model, *conversation, request);
  chat::Prompt prompt;
  if (const auto* plain = std::get_if<PlainText>(&request.input)) {
    prompt = chat::plain_prompt(model.vocabulary(), plain->text, plain->origin);
  } else {
    prompt.tokens = std::get<TokenIds>(request.input).tokens;
    for (const core::Token token : prompt.tokens)
      engine::require_token(token, model.network().settings.vocabulary_size);
    prompt.text = model.vocabulary().tokenizer.decode(prompt.tokens);
  }
  // A plain completion is all text, also where it looks like reasoning.
  if (!request.rules.schema) return {.prompt = std::move(prompt)};
  return model.assistant().prepare(std::move(prompt), request.rules);
}

void require_context(const Model& model, size_t prompt_tokens, uint32_t cache_tokens) {
  using Limit = ContextOverflow::Limit;
  if (prompt_tokens == 0) sdk::fail(sdk::Status::kBadArgument, "the prompt has no tokens");
  const uint32_t context = std::min(model.context_limit(), cache_tokens);
  if (prompt_tokens < context) return;
  Limit limit = context < model.context_limit() ? Limit::kCacheBudget : Limit::kContextOption;
  if (prompt_tokens >= model.network().settings.context_tokens) limit = Limit::kModel;
  throw ContextOverflow({prompt_tokens, true, context, limit});
}

}  // namespace

Plan prepare(const Model& model, Request request, uint32_t cache_tokens) {
  if (request.choice_count == 0) throw BadField("n", "must be at least 1");
  const engine::StopStrings checked(request.stops);
  Plan plan{.sampling = resolve_sampling(request.sampling, request.defaults, model.own_sampling())};
  for (const auto& [token, bias] : plan.sampling.logit_bias)
    engine::require_token(token, model.network().settings.vocabulary_size);

  plan.turn = turn_of(model, request);
  require_context(model, plan.turn.prompt.tokens.size(), cache_tokens);
  if (request.ignores_eos && plan.turn.make_constraint) {
    throw BadField("ignore_eos",
                   "cannot go with a schema, a forced or strict tool, or a limit of one call, "
                   "since each decides where a reply ends");
  }
  const auto* ids = std::get_if<TokenIds>(&request.input);
  plan.continues_text =
      ids != nullptr ? ids->continues_text : std::holds_alternative<PlainText>(request.input);
  request.input = TokenIds();
  plan.request = std::move(request);
  return plan;
}

chat::Prompt render(const Model& model, const Request& request) { return turn_of(model, request).prompt; }

}  // namespace aprhost::runtime
