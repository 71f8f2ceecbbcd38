// Renders one case per line of stdin, and answers each with {"text", "spans", ...} or {"status", "error"}.
// A case has "template" and "variables" (message text), perhaps with "limits"; or it has "templates" by name,
// "special_tokens" and an OpenAI-style "request".
#include <cstdio>
#include <cstdlib>

#include "aprhost/sdk/json.hpp"
#include "libs/chat/chat_template.hpp"

namespace aprhost::chat {
namespace {

using sdk::Json;

Json describe(const jinja::Text& text) {
  Json spans = Json::array();
  for (const core::TextSpan& span : text.spans()) {
    spans.push_back(
        Json::array({span.begin, span.end, span.origin == core::Origin::kMessage ? "message" : "assistant"}));
  }
  return {{"text", text.view().bytes()}, {"spans", spans}};
}

Json render_variables(const Json& given) {
  const Json changes = given.value("limits", Json::object());
  jinja::Limits limits;
  limits.steps = changes.value("steps", limits.steps);
  limits.created_bytes = changes.value("created_bytes", limits.created_bytes);
  limits.string_bytes = changes.value("string_bytes", limits.string_bytes);
  const jinja::Value variables = to_value(given.at("variables"), core::Origin::kMessage);
  return describe(jinja::Template(given.at("template").get<std::string>()).render(variables.dict(), limits));
}

Json render_request(const Json& given) {
  const Conversation conversation = Conversation::from_json(given.at("request"));
  const ChatTemplate chosen(given.at("templates").get<ChatTemplate::Named>(),
                            given.at("special_tokens").get<ChatTemplate::Named>(),
                            !conversation.tools().is(jinja::Kind::kNone));
  return describe(chosen.render(conversation));
}

std::string answer(std::string_view line) {
  const Json given = sdk::parse_json(line);
  try {
    return (given.contains("request") ? render_request(given) : render_variables(given)).dump();
  } catch (const sdk::Error& error) {
    const Json refusal = {{"status", static_cast<int>(error.status())}, {"error", error.what()}};
    return refusal.dump(-1, ' ', false, Json::error_handler_t::replace);
  }
}

}  // namespace
}  // namespace aprhost::chat

int main() try {
  char* line = nullptr;
  size_t capacity = 0;
  while (getline(&line, &capacity, stdin) > 0) std::puts(aprhost::chat::answer(line).c_str());
  std::free(line);
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
