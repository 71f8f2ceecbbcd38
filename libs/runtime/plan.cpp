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
  if (name == "documents") return value != nullptr && !value->truthy();
  const auto may_think = [](const auto& named) { return named.second.find("think") != std::string::npos; };
  return name == "enable_thinking" && value != nullptr && !value->truthy() &&
         std::ranges::none_of(vocabulary.chat_templates, may_think);
}

// The grammar starts at the start of the content, and knows nothing of what the prompt has written of it.
void require_free_continuation(const chat::Prompt& prompt, const chat::ReplyRules& rules) {
  if (prompt.continues != chat::Continues::kContent || !(rules.schema || rules.forces_call())) return;
  throw BadField("continue_final_message",
                 "cannot go with a schema or a forced tool, since those decide how the content begins");
}

// Leaves only the hints among the variables that the template does not read.
void require_read_variables(const Model& model, const Request& request, chat::Prompt& prompt) {
  std::erase_if(prompt.unread, [&](const std::string& name) {
    if (std::ranges::count(request.hints, name) != 0) return false;
    if (holds_anyway(name, std::get<chat::Conversation>(request.input), model.vocabulary())) return true;
    throw BadField(name, "would have no effect, because this model's chat template never reads it");
  });
}

bool is_known_token(const Model& model, core::Token token) {
  return static_cast<uint32_t>(token) < model.network().settings.vocabulary_size;
}

void require_known_token(const Model& model, const char* field, core::Token token) {
  if (is_known_token(model, token)) return;
  const uint32_t size = model.network().settings.vocabulary_size;
  throw BadField(field,
                 sdk::concat("has the token id ", token, ", which is outside the vocabulary of ", size));
}

chat::Prompt untemplated_prompt(const Model& model, const Request& request, size_t max_tokens) {
  if (const auto* plain = std::get_if<PlainText>(&request.input))
    return chat::plain_prompt(model.vocabulary(), plain->text, plain->origin, max_tokens);
  const std::vector<core::Token>& tokens = std::get<TokenIds>(request.input).tokens;
  if (tokens.size() > max_tokens) throw chat::PromptTooLong(tokens.size(), true);
  for (const core::Token token : tokens) require_known_token(model, "prompt", token);
  return {.text = model.vocabulary().tokenizer.decode(tokens), .tokens = tokens};
}

chat::Turn turn_of(const Model& model, const Request& request, size_t max_tokens) {
  if (const auto* given = std::get_if<chat::Conversation>(&request.input)) {
    chat::Conversation conversation = *given;
    conversation.limit_prompt(max_tokens);
    chat::Turn turn = model.assistant().prepare(conversation, request.rules);
    require_free_continuation(turn.prompt, request.rules);
    require_read_variables(model, request, turn.prompt);
    return turn;
  }
  chat::Prompt prompt = untemplated_prompt(model, request, max_tokens);
  // A plain completion is all text, also where it looks like reasoning.
  if (!request.rules.schema) return {.prompt = std::move(prompt)};
  return model.assistant().prepare(std::move(prompt), request.rules);
}

chat::Turn turn_within_context(const Model& model, const Request& request, uint32_t cache_tokens) {
  using Limit = ContextOverflow::Limit;
  const uint32_t context = std::min(model.context_limit(), cache_tokens);
  try {
    return turn_of(model, request, context - 1);
  } catch (const chat::PromptTooLong& error) {
    Limit limit = context < model.context_limit() ? Limit::kCacheBudget : Limit::kContextOption;
    if (error.token_count >= model.network().settings.context_tokens) limit = Limit::kModel;
    throw ContextOverflow({error.token_count, error.is_exact, context, limit});
  }
}

}  // namespace

Plan prepare(const Model& model, Request request, uint32_t cache_tokens) {
  if (request.choice_count == 0) throw BadField("n", "must be at least 1");
  const engine::StopStrings checked(request.stops);
  // A forced call has no content. If it is cut before its name ends, its text comes out as such.
  if (request.rules.forces_call()) request.stops.clear();
  Plan plan{.sampling = resolve_sampling(request.sampling, request.defaults, model.own_sampling())};
  for (const auto& [token, bias] : plan.sampling.logit_bias) require_known_token(model, "logit_bias", token);
  // A model's file may list tokens that its network cannot draw anyway.
  for (auto* tokens : {&plan.sampling.suppressed_tokens, &plan.sampling.suppressed_first_tokens})
    std::erase_if(*tokens, [&](core::Token token) { return !is_known_token(model, token); });

  plan.turn = turn_within_context(model, request, cache_tokens);
  if (plan.turn.prompt.tokens.empty()) throw BadField("prompt", "has no tokens");
  if (request.ignores_eos && plan.turn.make_constraint) {
    throw BadField("ignore_eos",
                   "cannot go with a schema, a forced or strict tool, or a limit of one call, "
                   "since each decides where a reply ends");
  }
  const auto* ids = std::get_if<TokenIds>(&request.input);
  plan.continues_text =
      ids != nullptr ? ids->continues_text : std::holds_alternative<PlainText>(request.input);
  plan.continues_text |= plan.turn.prompt.continues != chat::Continues::kNothing;
  request.input = TokenIds();
  plan.request = std::move(request);
  return plan;
}

chat::Prompt render(const Model& model, const Request& request) {
  const auto* conversation = std::get_if<chat::Conversation>(&request.input);
  if (conversation == nullptr) return untemplated_prompt(model, request, SIZE_MAX);
  chat::Prompt prompt = model.assistant().render(*conversation, request.rules);
  require_read_variables(model, request, prompt);
  return prompt;
}

}  // namespace aprhost::runtime
