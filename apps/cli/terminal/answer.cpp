#include "apps/cli/terminal/answer.hpp"

#include <algorithm>

#include "aprhost/sdk/json.hpp"
#include "libs/openai/writer.hpp"

namespace aprhost::app {

Answer::Answer(const runtime::Plan& plan)
    : prompt_tokens_(plan.turn.prompt.tokens),
      warning_(plan.turn.prompt.warning),
      rules_(plan.request.rules),
      has_logprobs_(plan.request.top_logprob_count.has_value()),
      choices_(plan.request.choice_count),
      unfinished_count_(choices_.size()) {
  // A reply that fails has no End to tell it.
  for (size_t i = 0; i < choices_.size(); ++i) choices_[i].reply.end.seed = plan.sampling.seed + i;
}

void Answer::add(const runtime::Event& event) {
  Choice& choice = choices_[event.choice];
  if (const auto* failure = event.as<runtime::Failure>()) {
    choice.failure = *failure;
  } else {
    choice.reply.add(event);
  }
  if (event.is_last()) --unfinished_count_;
}

std::optional<sdk::Error> Answer::fault_of(const Choice& choice) const {
  if (choice.failure) return choice.failure->error;
  const runtime::Finish finish = choice.reply.end.finish;
  if (finish != runtime::Finish::kMaxTokens && finish != runtime::Finish::kContextFull) return std::nullopt;
  const auto unfinished = [](std::string_view consequence) {
    return sdk::Error(sdk::Status::kInferenceFailed,
                      sdk::concat("the reply is not finished, so ", consequence));
  };
  if (rules_.forces_call() || !choice.reply.calls.empty())
    return unfinished("a call may be incomplete or missing");
  if (rules_.schema) return unfinished("it may not be valid by the schema");
  return std::nullopt;
}

void Answer::require_generated() const {
  for (const Choice& choice : choices_) {
    if (choice.failure && !choice.failure->is_invalid_reply) throw sdk::Error(choice.failure->error);
  }
}

void Answer::require_sound() const {
  for (const Choice& choice : choices_) {
    if (const std::optional<sdk::Error> fault = fault_of(choice)) throw sdk::Error(*fault);
  }
}

bool Answer::is_sound() const {
  return std::ranges::none_of(choices_,
                              [this](const Choice& choice) { return fault_of(choice).has_value(); });
}

sdk::Json Answer::describe(const Choice& choice, const core::Tokenizer& tokenizer) const {
  const runtime::Reply& reply = choice.reply;
  const runtime::Usage& usage = reply.end.usage;
  sdk::Json json = {{"text", reply.content},
                    {"reasoning", reply.reasoning},
                    {"tool_calls", sdk::Json::array()},
                    {"tokens", reply.tokens},
                    {"finish_reason", choice.failure ? "error" : openai::finish_reason(reply.end.finish)},
                    {"seed", reply.end.seed},
                    {"prompt_seconds", usage.prompt_seconds},
                    {"reply_seconds", usage.reply_seconds},
                    {"drafted_tokens", usage.drafted_tokens},
                    {"accepted_tokens", usage.accepted_tokens}};
  for (const chat::ToolCall& call : reply.calls) json["tool_calls"].push_back(openai::call_json(call));
  if (has_logprobs_)
    json["logprobs"] = std::move(openai::chat_logprobs_json(reply.logprobs, tokenizer)["content"]);
  if (const std::optional<sdk::Error> fault = fault_of(choice)) json["error"] = fault->what();
  return json;
}

sdk::Json Answer::report(const runtime::Runner& runner) const {
  sdk::Json choices = sdk::Json::array();
  for (const Choice& choice : choices_)
    choices.push_back(describe(choice, runner.model().vocabulary().tokenizer));
  sdk::Json report = choices.front();
  report["prompt_tokens"] = prompt_tokens_;
  report["backend"] = runner.status().backend;
  if (!warning_.empty()) report["warning"] = warning_;
  const auto faulty =
      std::ranges::find_if(choices, [](const sdk::Json& choice) { return choice.contains("error"); });
  if (faulty != choices.end()) report["error"] = (*faulty)["error"];
  if (choices.size() > 1) report["choices"] = std::move(choices);
  return report;
}

uint32_t most_tokens_of(const runtime::Plan& plan) {
  const uint64_t reply_tokens = std::max(plan.request.max_tokens.value_or(UINT32_MAX), 1U);
  return std::min<uint64_t>(plan.turn.prompt.tokens.size() + reply_tokens, UINT32_MAX);
}

}  // namespace aprhost::app
