#include "libs/api/json_stream.hpp"

#include <utility>

#include "libs/openai/reader.hpp"
#include "libs/openai/writer.hpp"

namespace aprhost::api {
namespace {

using sdk::Json;

bool is_chat_request(const Json& request) {
  openai::Fields fields(request);
  return fields.find("messages") != nullptr || fields.find("prompt") == nullptr;
}

runtime::Request read_completion(openai::Fields& fields, runtime::Request base) {
  fields.allow_only("echo", "false");
  openai::Completions completions = openai::read_completions(fields, std::move(base));
  if (completions.requests.size() != 1)
    openai::refuse_field("prompt", "must be one prompt; start a request for each");
  return std::move(completions.requests.front());
}

runtime::Request read_either(const Json& json, bool may_stream) {
  openai::Fields fields(json);
  runtime::Request request = is_chat_request(json) ? openai::read_request(fields, {.streams = true})
                                                   : read_completion(fields, {.streams = true});
  request.streams = request.streams && may_stream;
  return request;
}

Json timings_json(const runtime::Usage& usage) {
  return {{"prompt_seconds", usage.prompt_seconds},
          {"reply_seconds", usage.reply_seconds},
          {"drafted_tokens", usage.drafted_tokens},
          {"accepted_tokens", usage.accepted_tokens}};
}

Json end_json(const runtime::End& end) {
  return {{"finish_reason", openai::finish_reason(end.finish)},
          {"seed", end.seed},
          {"usage", openai::usage_json(end.usage)},
          {"timings", timings_json(end.usage)}};
}

}  // namespace

JsonStream::JsonStream(std::shared_ptr<LoadedModel> model, const Json& request, bool may_stream)
    : model_(std::move(model)),
      is_chat_(is_chat_request(request)),
      exchange_(*model_, read_either(request, may_stream)) {}

std::optional<Json> JsonStream::pull() {
  if (has_ended()) return std::nullopt;
  Json events = Json::array();
  if (!std::exchange(has_given_prompt_, true)) {
    events.push_back({{"type", "prompt"}, {"token_ids", exchange_.prompt()}});
    if (!exchange_.warning().empty()) events.back()["warning"] = exchange_.warning();
    return events;
  }
  for (const runtime::Event& event : exchange_.pull()) events.push_back(event_json(event));
  return events;
}

Json JsonStream::event_json(const runtime::Event& event) const {
  const auto typed = [&](const char* type, const Json& members) {
    Json json = {{"type", type}, {"index", event.choice}};
    json.update(members);
    return json;
  };
  if (const auto* delta = event.as<chat::Delta>())
    return typed("delta", {{"delta", openai::delta_json(*delta)}});
  if (const auto* drawn = event.as<runtime::Drawn>()) return typed("token", {{"token_id", drawn->token}});
  if (const auto* logprob = event.as<runtime::Logprob>()) {
    return typed("logprob", {{"token_id", logprob->token},
                             {"logprob", openai::logprob_json(*logprob, model_->tokenizer())}});
  }
  if (const auto* progress = event.as<runtime::Progress>()) {
    return typed("progress",
                 {{"done_tokens", progress->done_tokens}, {"prompt_tokens", progress->prompt_tokens}});
  }
  if (const auto* end = event.as<runtime::End>()) return typed("end", end_json(*end));
  const auto& failure = std::get<runtime::Failure>(event.what);
  return typed("error", {{"status", static_cast<int>(failure.error.status())},
                         {"message", failure.error.what()},
                         {"invalid_reply", failure.is_invalid_reply}});
}

Json JsonStream::choice_json(size_t index, const runtime::Reply& reply) const {
  Json choice = {{"index", index}};
  if (is_chat_) {
    choice["message"] = openai::message_json(reply);
  } else {
    choice["text"] = reply.content;
    if (!reply.reasoning.empty()) choice["reasoning_content"] = reply.reasoning;
  }
  choice["token_ids"] = reply.tokens;
  const auto logprobs_json = is_chat_ ? openai::chat_logprobs_json : openai::completion_logprobs_json;
  choice["logprobs"] = reply.logprobs.empty() ? Json() : logprobs_json(reply.logprobs, model_->tokenizer());
  choice.update(end_json(reply.end));
  return choice;
}

Json JsonStream::reply() const {
  Json choices = Json::array();
  runtime::Usage total = exchange_.replies().front().end.usage;
  total.reply_tokens = 0;
  for (const runtime::Reply& reply : exchange_.replies()) {
    choices.push_back(choice_json(choices.size(), reply));
    total.reply_tokens += reply.end.usage.reply_tokens;
  }
  Json whole = {{"prompt_token_ids", exchange_.prompt()},
                {"choices", std::move(choices)},
                {"usage", openai::usage_json(total)}};
  if (!exchange_.warning().empty()) whole["warning"] = exchange_.warning();
  return whole;
}

}  // namespace aprhost::api
