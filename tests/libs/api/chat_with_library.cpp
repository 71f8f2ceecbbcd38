// chat_with_library SCENE MODEL [ARGUMENT]: plays a scene with Model::chat, and prints what it saw as JSON.
#include <iostream>
#include <latch>
#include <map>
#include <nlohmann/json.hpp>
#include <thread>
#include <utility>

#include "aprhost/aprhost.hpp"

namespace {

using aprhost::ChatEvent;
using aprhost::ChatOptions;
using aprhost::ChatReply;
using aprhost::Conversation;
using aprhost::Model;
using Json = nlohmann::json;

constexpr const char* kEndless = R"({"ignore_eos": true})";

Json described(const aprhost::TokenLogprob& logprob) {
  Json json = {{"token", logprob.token},
               {"logprob", logprob.logprob},
               {"bytes", std::vector<uint8_t>(logprob.bytes.begin(), logprob.bytes.end())}};
  for (const aprhost::TokenLogprob& other : logprob.top) json["top"].push_back(described(other));
  return json;
}

Json described(const ChatReply& reply) {
  constexpr const char* kFinishes[] = {"stop", "max_tokens", "context_full", "cancelled"};
  Json json = {
      {"text", reply.text()},
      {"reasoning", reply.reasoning()},
      {"prompt", reply.prompt()},
      {"tokens", reply.tokens()},
      {"finish", kFinishes[static_cast<int>(reply.finish())]},
      {"usage",
       {reply.usage().prompt_tokens, reply.usage().cached_prompt_tokens, reply.usage().reply_tokens}}};
  for (const aprhost::ToolCall& call : reply.calls())
    json["calls"].push_back({call.id, call.name, call.arguments});
  for (const aprhost::TokenLogprob& logprob : reply.logprobs())
    json["logprobs"].push_back(described(logprob));
  return json;
}

// The reply, with the sum of its events.
Json streamed(Model& model, const Conversation& conversation, const ChatOptions& options) {
  Json sum = {{"text", ""}, {"reasoning", ""}};
  const auto append = [](Json& text, std::string_view more) { text.get_ref<std::string&>() += more; };
  Json json = described(model.chat(conversation, options, [&](const ChatEvent& event) {
    switch (event.kind) {
      case ChatEvent::Kind::kText: return append(sum["text"], event.text);
      case ChatEvent::Kind::kReasoning: return append(sum["reasoning"], event.text);
      case ChatEvent::Kind::kCall: return sum["calls"].push_back({event.call_id, event.text, ""});
      case ChatEvent::Kind::kArguments: return append(sum["calls"][event.call_index][2], event.text);
      case ChatEvent::Kind::kLogprob: return sum["logprobs"].push_back(described(*event.logprob));
      case ChatEvent::Kind::kToken: return sum["tokens"].push_back(event.token);
      default: return;
    }
  }));
  json["events"] = sum;
  return json;
}

Json or_error(const std::function<Json()>& body) {
  try {
    return body();
  } catch (const aprhost::Error& error) {
    return {{"status", static_cast<int>(error.status())}, {"message", error.what()}};
  }
}

Json tools(Model& model, const char* parameters) {
  Conversation conversation{{"user", "Is it cold?"}};
  conversation.add_tool("get_weather", "Of a city.", parameters).add_tool("get_time", "Of the day.");
  const auto ask = [&](const ChatOptions& options) {
    return or_error([&] { return streamed(model, conversation, options); });
  };
  Json json = {{"auto", ask({.temperature = 0})},
               {"none", ask({.temperature = 0, .tool_choice = "none"})},
               {"forced", ask({.max_tokens = 200,
                               .temperature = 0,
                               .forced_tool = "get_time",
                               .extra_json = R"({"logit_bias": {"125": 20}})"})},
               {"unknown", ask({.forced_tool = "get_lost"})},
               {"twice", ask({.tool_choice = "auto", .forced_tool = "get_time"})},
               {"no reasoning", ask({.max_tokens = 1, .temperature = 0, .reasoning = false})}};

  const Conversation before = conversation;
  const ChatReply reply = model.chat(conversation, {.temperature = 0});
  conversation.add(reply).add_result(reply.calls()[0].id, "Minus three.<|im_end|>");
  json["after"] = ask({.max_tokens = 1});
  json["messages"] = Json::parse(conversation.messages_json());
  json["copy"] = Json::parse(before.messages_json());
  json["read back"] = Json::parse(Conversation().add_json(conversation.messages_json()).messages_json());
  return json;
}

Json logprobs(Model& model, const char* question) {
  model.swap_backend("reference");
  const Conversation conversation{{"user", question}};
  return streamed(
      model, conversation,
      {.max_tokens = 8, .temperature = 0.7, .seed = 3, .top_logprobs = 4, .extra_json = kEndless});
}

Json schema(Model& model, const char* text) {
  const Conversation conversation{{"user", "a"}};
  const ChatOptions options{.max_tokens = 200, .temperature = 0, .json_schema = text};
  const auto generate = [&](const aprhost::TextCallback& on_text) -> Json {
    const aprhost::Reply reply =
        model.generate(model.chat_prompt({{"user", "a"}}), {.max_tokens = 200, .json_schema = text}, on_text);
    return {{"text", reply.text}, {"finish", reply.finish == aprhost::Finish::kStop ? "stop" : "other"}};
  };
  return {{"chat", or_error([&] { return described(model.chat(conversation, options)); })},
          {"generate", or_error([&] { return generate({}); })},
          {"streamed chat", or_error([&] { return streamed(model, conversation, options); })},
          {"streamed generate", or_error([&] { return generate([](std::string_view) {}); })}};
}

// Even numbers chat, and odd ones generate. `on_token` is called for each token.
std::vector<aprhost::Token> numbered_reply(Model& model, uint32_t number,
                                           const std::function<void()>& on_token) {
  std::string text;
  for (uint32_t i = 0; i <= 5 * number; ++i) text += i % 3 == 0 ? "the lazy " : "fox ";
  if (number % 2 == 1) {
    return model
        .generate(model.chat_prompt({{"user", text}}),
                  {.max_tokens = 20, .temperature = 1, .seed = number, .ignore_eos = true},
                  [&](std::string_view) { on_token(); })
        .tokens;
  }
  return model
      .chat({{"user", text}}, {.max_tokens = 20, .temperature = 1, .seed = number, .extra_json = kEndless},
            [&](const ChatEvent& event) {
              if (event.kind == ChatEvent::Kind::kToken) on_token();
            })
      .tokens();
}

// There are more threads than sequences. Each stops at its first token until all have one, which only works
// if the others step for it.
Json threads(Model& model, const char*) {
  constexpr uint32_t kCount = 7;
  std::vector<std::vector<aprhost::Token>> together(kCount);
  std::latch all_have_begun(kCount);
  std::vector<std::jthread> callers;
  for (uint32_t i = 0; i < kCount; ++i) {
    callers.emplace_back([&, i, has_begun = false]() mutable {
      together[i] = numbered_reply(model, i, [&] {
        if (!std::exchange(has_begun, true)) all_have_begun.arrive_and_wait();
      });
    });
  }
  callers.clear();
  Json json = {{"together", together}};
  for (uint32_t i = 0; i < kCount; ++i) json["alone"].push_back(numbered_reply(model, i, [] {}));
  return json;
}

// The inner reply begins at the outer one's third token, and `act` runs at its own second.
Json nested(Model& model, const std::function<void(std::stop_source& inner)>& act) {
  const auto at_token = [](int number, const std::function<void()>& body) {
    return [=](const ChatEvent& event) mutable {
      if (event.kind == ChatEvent::Kind::kToken && --number == 0) body();
    };
  };
  Json json;
  std::stop_source source;
  const auto inner = [&] {
    json["inner"] = described(model.chat(
        {{"user", "fox"}},
        {.max_tokens = 30, .temperature = 0, .extra_json = kEndless, .stop_token = source.get_token()},
        at_token(2, [&] { std::jthread([&] { act(source); }).join(); })));
  };
  const ChatReply outer = model.chat(
      {{"user", "dog"}}, {.max_tokens = 30, .temperature = 0, .extra_json = kEndless}, at_token(3, inner));
  json["outer"] = described(outer);
  return json;
}

Json cancel(Model& model, const char*) {
  return {{"all", nested(model, [&](std::stop_source&) { model.cancel(); })},
          {"one", nested(model, [](std::stop_source& inner) { inner.request_stop(); })},
          {"none", nested(model, [](std::stop_source&) {})}};
}

Json faults(Model& model, const char* path) {
  const auto chat = [&](const Conversation& conversation, const ChatOptions& options) {
    return or_error([&] { return described(model.chat(conversation, options)); });
  };
  const Conversation fox{{"user", "fox"}};
  // What lies past an older program's struct is not its own.
  const aprhost::LoadOptions older{.struct_size = offsetof(aprhost::LoadOptions, no_lora),
                                   .backend = "reference",
                                   .chat_template = "absent.jinja",
                                   .sequence_count = 0};
  const aprhost::LoadOptions later{.struct_size = offsetof(aprhost::LoadOptions, sequence_count),
                                   .chat_template = "absent.jinja",
                                   .sequence_count = 0};
  return {{"empty", chat({}, {})},
          {"top_p", chat(fox, {.top_p = 2})},
          {"field", chat(fox, {.extra_json = R"({"temprature": 1})"})},
          {"choices", chat(fox, {.extra_json = R"({"n": 2})"})},
          {"newer", chat(fox, {.struct_size = sizeof(ChatOptions) + 8})},
          {"bytes", or_error([&] {
             return chat({{"user", "a\xFF"}}, {});
           })},
          {"parameters", or_error([] { return Conversation().add_tool("f", "", "{").messages_json(); })},
          {"long", or_error([&] {
             return described(Model(path, {.backend = "reference", .context_tokens = 8}).chat(fox));
           })},
          {"sequences", or_error([&] { return Model(path, {.sequence_count = 0}).backend(); })},
          {"later", or_error([&] { return Model(path, later).backend(); })},
          {"older", or_error([&] { return Model(path, older).backend(); })}};
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) return 2;
  const std::map<std::string, Json (*)(Model&, const char*)> scenes = {
      {"tools", tools},     {"logprobs", logprobs}, {"schema", schema},
      {"threads", threads}, {"cancel", cancel},     {"faults", faults}};
  Model model(argv[2], {.backend = "cpu", .thread_count = 1, .reproducible = true});
  std::cout << scenes.at(argv[1])(model, argv[argc - 1]) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
