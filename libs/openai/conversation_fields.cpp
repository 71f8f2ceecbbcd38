#include "libs/openai/conversation_fields.hpp"

#include "aprhost/sdk/json.hpp"

namespace aprhost::openai {
namespace {

struct ReasoningWish {
  std::optional<bool> is_on;
  std::optional<std::string> effort;
};

// OpenAI's field, and what Ollama, OpenRouter, Qwen's and DeepSeek's services have in its place.
ReasoningWish read_reasoning_wish(Fields& fields) {
  ReasoningWish wish{fields.flag("enable_thinking"), fields.text("reasoning_effort")};
  if (const Json* think = fields.find("think"); think != nullptr && think->is_string()) {
    wish.effort = fields.text("think");
  } else if (think != nullptr) {
    wish.is_on = fields.flag("think");
  }
  if (const Json* given = fields.find("reasoning")) {
    Fields reasoning(*given, "reasoning");
    if (auto effort = reasoning.text("effort")) wish.effort = std::move(effort);
    if (const auto enabled = reasoning.flag("enabled")) wish.is_on = enabled;
    reasoning.allow({"summary", "max_tokens"});
    reasoning.allow_only("exclude", "false");
    reasoning.refuse_the_rest();
  }
  if (const Json* given = fields.find("thinking")) {
    Fields thinking(*given, "thinking");
    if (const auto type = thinking.text("type")) wish.is_on = type != "disabled";
    thinking.allow({"budget_tokens"});
    thinking.refuse_the_rest();
  }
  if (wish.effort == "none") return {.is_on = false};
  return wish;
}

// A template that has no such switch is not an error, unless `chat_template_kwargs` names the variable too.
void hint(Fields& fields, runtime::Request& request, const std::string& name, const Json& value) {
  const Json* variables = fields.find("chat_template_kwargs");
  if (variables != nullptr && variables->contains(name)) return;
  std::get<chat::Conversation>(request.input).set_variable(name, value);
  request.hints.push_back(name);
}

// The API that `tools` replaced.
void refuse_functions(Fields& fields) {
  const Json* functions = fields.find("functions");
  const Json* call = fields.find("function_call");
  const char* problem = "is obsolete; use 'tools' and 'tool_choice'";
  if (functions != nullptr && *functions != Json::array()) refuse_field("functions", problem);
  if (call != nullptr && *call != "auto" && *call != "none") refuse_field("function_call", problem);
}

}  // namespace

void read_conversation_fields(Fields& fields, runtime::Request& request) {
  const bool has_messages = fields.find("messages") != nullptr;
  if (!std::holds_alternative<chat::Conversation>(request.input)) {
    if (!has_messages) return fields.allow_only("tools", "[]");
    request.input = chat::Conversation();
  }
  auto& conversation = std::get<chat::Conversation>(request.input);
  if (conversation.messages().empty()) fields.require("messages");
  refuse_functions(fields);
  fields.allow(
      {"tools", "documents", "add_generation_prompt", "continue_final_message", "chat_template_kwargs"});
  fields.allow_only("add_special_tokens", "false");
  conversation.update(fields.object());

  const ReasoningWish wish = read_reasoning_wish(fields);
  if (wish.is_on) hint(fields, request, "enable_thinking", *wish.is_on);
  if (wish.effort) hint(fields, request, "reasoning_effort", *wish.effort);
}

}  // namespace aprhost::openai
