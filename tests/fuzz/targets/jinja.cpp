// A chat template, and perhaps a request in JSON to render it with.
// Links: aprhost_chat
// Words: libs/jinja libs/chat/conversation.cpp
#include "aprhost/sdk/json.hpp"
#include "libs/chat/conversation.hpp"
#include "libs/jinja/template.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace aprhost::fuzz {
namespace {

using jinja::Value;

constexpr std::string_view kRequest = R"({
  "messages": [
    {"role": "system", "content": " héllo, 世界 😀\n"},
    {"role": "assistant", "content": "<think>a</think>b",
     "tool_calls": [{"type": "function", "function": {"name": "f", "arguments": "{\"a\": [1.5, null]}"}}]}],
  "tools": [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}],
  "chat_template_kwargs": {"s": " é, 世界 😀\n", "xs": [3, 1, 2], "ws": ["b", "A"], "d": {"b": "<é", "a": 1},
                           "big": 18446744073709551615, "low": -9223372036854775808, "n": null}})";

jinja::Dict variables_of(std::string_view request) {
  const chat::Conversation conversation = chat::Conversation::from_json(sdk::parse_json(request));
  jinja::Dict variables = conversation.variables();
  variables.set(Value::of_text("messages"), Value::of_items(conversation.messages()));
  variables.set(Value::of_text("tools"), conversation.tools());
  return variables;
}

}  // namespace

void try_input(std::string_view input) {
  static const jinja::Dict usual = variables_of(kRequest);
  const std::vector<Part> parts = parts_of(input);
  // Small budgets keep the runs short, and show work that no budget counts as a time-out.
  const jinja::Text text = jinja::Template(parts[0].content)
                               .render(parts.size() > 1 ? variables_of(parts[1].content) : usual,
                                       {.steps = 20'000, .created_bytes = 1 << 20, .string_bytes = 1 << 16});
  size_t end = 0;
  for (const core::TextSpan& span : text.spans()) {
    require(end <= span.begin && span.begin <= span.end && span.end <= text.view().bytes().size(),
            "spans ascend inside the text");
    end = span.end;
  }
}

}  // namespace aprhost::fuzz
