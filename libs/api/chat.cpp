// Model::chat.
#include "libs/api/chat_reply.hpp"
#include "libs/api/conversation.hpp"
#include "libs/api/exchange.hpp"
#include "libs/api/options.hpp"
#include "libs/openai/reader.hpp"
#include "libs/openai/request_json.hpp"

namespace aprhost {
namespace {

using sdk::Json;

// An OpenAI-style request, of which each field comes from one place.
class RequestJson {
 public:
  explicit RequestJson(const std::string& extra_json) {
    if (extra_json.empty()) return;
    json_ = sdk::with_subject("extra_json", [&] { return openai::parse_request(extra_json); });
    if (!json_.is_object()) throw runtime::BadField("extra_json", "must be a JSON object");
  }

  void set(const char* name, Json value) {
    if (json_.contains(name)) throw runtime::BadField(name, "is given twice");
    json_[name] = std::move(value);
  }

  template <class Value>
  void set_if_given(const char* name, const std::optional<Value>& value) {
    if (value) set(name, *value);
  }

  template <class Container>
  void set_unless_empty(const char* name, const Container& value) {
    if (!value.empty()) set(name, value);
  }

  runtime::Request read() const {
    openai::Fields fields(json_);
    fields.allow_only("n", "1");
    return openai::read_request(fields);
  }

 private:
  Json json_ = Json::object();
};

runtime::Request chat_request(const Json& messages, const Json& tools, const ChatOptions& options) {
  RequestJson json(options.extra_json);
  json.set("messages", messages);
  json.set_unless_empty("tools", tools);
  json.set_if_given("max_tokens", options.max_tokens);
  json.set_if_given("temperature", options.temperature);
  json.set_if_given("top_k", options.top_k);
  json.set_if_given("top_p", options.top_p);
  json.set_if_given("min_p", options.min_p);
  json.set_if_given("repeat_penalty", options.repeat_penalty);
  if (options.seed != kRandomSeed) json.set_if_given("seed", options.seed);
  json.set_unless_empty("stop", options.stop);
  json.set_unless_empty("json_schema", options.json_schema);
  json.set_unless_empty("tool_choice", options.tool_choice);
  if (!options.forced_tool.empty()) {
    json.set("tool_choice", {{"type", "function"}, {"function", {{"name", options.forced_tool}}}});
  }
  json.set_if_given("parallel_tool_calls", options.parallel_calls);
  json.set_if_given("enable_thinking", options.reasoning);
  json.set_if_given("top_logprobs", options.top_logprobs);
  if (options.top_logprobs) json.set("logprobs", true);
  return json.read();
}

ChatEvent::Kind kind_of(const chat::Delta& delta) {
  switch (delta.kind) {
    case chat::Delta::Kind::kReasoning: return ChatEvent::Kind::kReasoning;
    case chat::Delta::Kind::kCall: return ChatEvent::Kind::kCall;
    case chat::Delta::Kind::kArguments: return ChatEvent::Kind::kArguments;
    default: return ChatEvent::Kind::kText;
  }
}

void report(const runtime::Event& event, const core::Tokenizer& tokenizer, const ChatCallback& on_event) {
  using Kind = ChatEvent::Kind;
  if (const auto* delta = event.as<chat::Delta>()) {
    on_event(
        {.kind = kind_of(*delta), .text = delta->text, .call_index = delta->index, .call_id = delta->id});
  } else if (const auto* logprob = event.as<runtime::Logprob>()) {
    const api::LogprobList one({logprob, 1}, tokenizer);
    on_event({.kind = Kind::kLogprob, .logprob = &one.view()[0], .token = logprob->token});
  } else if (const auto* drawn = event.as<runtime::Drawn>()) {
    on_event({.kind = Kind::kToken, .token = drawn->token});
  } else if (const auto* progress = event.as<runtime::Progress>()) {
    on_event({.kind = Kind::kProgress,
              .done_tokens = progress->done_tokens,
              .prompt_tokens = progress->prompt_tokens});
  }
}

}  // namespace

ChatReply Model::chat(const Conversation& conversation, const ChatOptions& options,
                      const ChatCallback& on_event) {
  const ChatOptions all = api::completed(options);
  runtime::Request request = chat_request(conversation.data_->messages, conversation.data_->tools, all);
  request.streams = on_event != nullptr;
  api::Exchange exchange(*parts_, std::move(request));
  const core::Tokenizer& tokenizer = parts_->tokenizer();
  exchange.finish(
      [&](const runtime::Event& event) {
        if (on_event) report(event, tokenizer, on_event);
      },
      all.stop_token);
  return ChatReply(
      std::make_shared<ChatReply::Data>(exchange.prompt(), exchange.replies().front(), tokenizer));
}

}  // namespace aprhost
