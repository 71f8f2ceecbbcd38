#include "libs/chat/messages.hpp"

namespace aprhost::chat {

using jinja::Dict;
using jinja::Text;
using jinja::Value;
using jinja::Values;

Value member(const Value& object, std::string_view name) {
  const Value* found = object.dict().find(Value::of_text(name));
  return found == nullptr ? Value() : *found;
}

Value with_member(const Value& object, std::string_view name, Value value) {
  Dict members = object.dict();
  members.set(Value::of_text(name), std::move(value));
  return Value::of_dict(std::move(members));
}

Value without_member(const Value& object, std::string_view name) {
  Dict members;
  for (const Dict::Entry& entry : object.dict().entries()) {
    if (entry.first.bytes() != name) members.set(entry.first, entry.second);
  }
  return Value::of_dict(std::move(members));
}

bool has_role(const Value& message, std::string_view role) { return member(message, "role").bytes() == role; }

bool is_instruction(const Value& message) {
  return has_role(message, "system") || has_role(message, "developer");
}

bool is_result(const Value& message) {
  return has_role(message, "tool") || has_role(message, "function") || has_role(message, "ipython");
}

Value message_of(std::string_view role, Text content) {
  return with_member(with_member(Value::of_dict({}), "role", Value::of_text(role)), "content",
                     Value::of_text(std::move(content)));
}

Values calls_of(const Value& message) {
  const Value calls = member(message, "tool_calls");
  return calls.has_items() ? calls.items() : Values();
}

void append_paragraph(Text& text, const Value& more) {
  if (!more.truthy()) return;
  if (text.size() != 0) text.append("\n\n");
  text.append(more.text());
}

}  // namespace aprhost::chat
