#include "apps/server/openai/turn.hpp"

#include <algorithm>

#include "apps/server/http/refusal.hpp"
#include "aprhost/sdk/json.hpp"
#include "libs/chat/whole_prompt.hpp"

namespace aprhost::server {
namespace {

using jinja::Value;

// Some clients always send these, and a template that has no use for them is already obeying.
bool holds_anyway(const std::string& name, const chat::Conversation& conversation, const ServedModel& model) {
  const Value* value = conversation.variables().find(Value::of_text(name));
  if (name == "add_generation_prompt") return value != nullptr && value->truthy();
  const auto may_think = [](const auto& named) { return named.second.find("think") != std::string::npos; };
  return name == "enable_thinking" && value != nullptr && !value->truthy() &&
         std::ranges::none_of(model.vocabulary.chat_templates, may_think);
}

chat::Turn prepare(const chat::Conversation& conversation, const Fields& fields, const ServedModel& model) {
  try {
    return model.assistant.prepare(conversation, chat::ReplyRules::from_json(fields.object()));
  } catch (const chat::SkippedMessage& error) {
    throw Refusal(400, error.what(), sdk::concat("messages[", error.index(), ']'));
  }
}

}  // namespace

chat::Turn read_turn(Fields& fields, const ServedModel& model) {
  fields.require("messages");
  const std::optional<std::string> effort = fields.text("reasoning_effort");
  fields.allow({"tools", "tool_choice", "parallel_tool_calls", "response_format", "documents",
                "add_generation_prompt", "chat_template_kwargs"});
  auto conversation = chat::Conversation::from_json(fields.object());
  if (effort == "none") {
    conversation.set_variable("enable_thinking", false);
  } else if (effort) {
    conversation.set_variable("reasoning_effort", *effort);
  }
  chat::Turn turn = prepare(conversation, fields, model);
  for (const std::string& name : turn.prompt.unread) {
    if (holds_anyway(name, conversation, model)) continue;
    refuse_field(name == "enable_thinking" && effort == "none" ? "reasoning_effort" : name,
                 "would have no effect, because this model's chat template never reads it");
  }
  return turn;
}

}  // namespace aprhost::server
