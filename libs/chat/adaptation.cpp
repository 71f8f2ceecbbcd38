#include "libs/chat/adaptation.hpp"

#include <algorithm>
#include <map>

#include "libs/chat/jinja/printing.hpp"

namespace aprhost::chat {
namespace {

using jinja::Dict;
using jinja::Text;
using jinja::Value;
using jinja::Values;

constexpr std::string_view kBeforeTools =
    "You can call the following functions. Each comes with the JSON schema of its arguments.\n";
constexpr std::string_view kAfterTools =
    "\nTo call a function, reply with:\n<tool_call>\n{\"name\": \"its name\", \"arguments\": "
    "{...}}\n</tool_call>\n"
    "Its result will come between <tool_response> and </tool_response>. If you need no function, just "
    "answer.";

// None if it is missing.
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

bool is_result(const Value& message) {
  return has_role(message, "tool") || has_role(message, "function") || has_role(message, "ipython");
}

Value message_of(std::string_view role, Text content) {
  return with_member(with_member(Value::of_dict({}), "role", Value::of_text(role)), "content",
                     Value::of_text(std::move(content)));
}

void append_content(Text& text, const Value& message) {
  const Value content = member(message, "content");
  if (content.truthy()) text.append(content.text());
}

// A tool or a call, with or without OpenAI's wrapper.
Value function_of(const Value& item) {
  return member(item, "function").truthy() ? member(item, "function") : item;
}

Value with_calls_as_text(const Value& message, const ToolTraits& traits) {
  if (traits.syntax != CallSyntax::kHermes && traits.syntax != CallSyntax::kGranite) {
    sdk::fail(sdk::Status::kBadArgument, "the chat template leaves out the tool calls of earlier messages");
  }
  const bool is_list = traits.syntax == CallSyntax::kGranite;
  Text text;
  append_content(text, message);
  const Value calls = member(message, "tool_calls");
  for (const Value& call : calls.items()) {
    if (is_list) {
      text.append(&call == calls.items().data() ? sdk::concat(opening_marker(CallSyntax::kGranite), '[')
                                                : ", ");
    } else {
      text.append(sdk::concat(text.size() == 0 ? "" : "\n", kCallStart, '\n'));
    }
    text.append("{\"name\": ");
    text.append(json_text(member(function_of(call), "name")).text());
    text.append(", \"arguments\": ");
    text.append(json_text(member(function_of(call), "arguments")).text());
    text.append(is_list ? "}" : sdk::concat("}\n", kCallEnd));
  }
  if (is_list) text.append("]");
  return with_member(without_member(message, "tool_calls"), "content", Value::of_text(std::move(text)));
}

// A run of results becomes one user's turn, together with a user's message right after it, as some templates
// insist that turns alternate.
Values with_results_as_text(const Values& messages) {
  Values out;
  for (size_t i = 0; i < messages.size(); ++i) {
    if (!is_result(messages[i])) {
      out.push_back(messages[i]);
      continue;
    }
    Text text;
    for (; i < messages.size() && is_result(messages[i]); ++i) {
      text.append(text.size() == 0 ? "<tool_response>\n" : "\n<tool_response>\n");
      append_content(text, messages[i]);
      text.append("\n</tool_response>");
    }
    if (i < messages.size() && has_role(messages[i], "user")) {
      text.append("\n\n");
      append_content(text, messages[i]);
    } else {
      --i;
    }
    out.push_back(message_of("user", std::move(text)));
  }
  return out;
}

// After the system message, or else before the first message.
void describe_tools(Values& messages, const Value& tools, bool takes_system) {
  const bool has_system = !messages.empty() && has_role(messages[0], "system");
  const bool joins = has_system || (!takes_system && !messages.empty() && has_role(messages[0], "user"));
  Text text;
  if (has_system) {
    append_content(text, messages[0]);
    text.append("\n\n");
  }
  text.append(kBeforeTools);
  for (const Value& tool : tools.items()) {
    text.append(json_text(function_of(tool)).text());
    text.append("\n");
  }
  text.append(kAfterTools);
  if (joins && !has_system) {
    text.append("\n\n");
    append_content(text, messages[0]);
  }
  if (joins) {
    messages[0] = with_member(messages[0], "content", Value::of_text(std::move(text)));
  } else {
    messages.insert(messages.begin(), message_of(takes_system ? "system" : "user", std::move(text)));
  }
}

// Where such a template put it while that message was the last.
void move_system_into_last_question(Values& messages) {
  const auto question = std::find_if(messages.rbegin(), messages.rend(),
                                     [](const Value& message) { return has_role(message, "user"); });
  if (question == messages.rend() || !has_role(messages.front(), "system") || !is_result(messages.back()))
    return;
  Text text;
  append_content(text, messages.front());
  text.append("\n\n");
  append_content(text, *question);
  *question = with_member(*question, "content", Value::of_text(std::move(text)));
  messages.erase(messages.begin());
}

// Mistral's templates take only ids of nine letters and digits.
void shorten_ids(Values& messages) {
  std::map<std::string, size_t, std::less<>> numbers;
  const auto shorten = [&](const Value& object, std::string_view name) {
    const Value id = member(object, name);
    if (!id.is(jinja::Kind::kString) || id.bytes().size() == 9) return object;
    const size_t number = numbers.try_emplace(std::string(id.bytes()), numbers.size()).first->second;
    return with_member(object, name, Value::of_text(sdk::concat('c', 10'000'000 + number)));
  };
  for (Value& message : messages) {
    message = shorten(message, "tool_call_id");
    const Value calls = member(message, "tool_calls");
    if (!calls.truthy()) continue;
    Values shortened;
    for (const Value& call : calls.items()) shortened.push_back(shorten(call, "id"));
    message = with_member(message, "tool_calls", Value::of_items(std::move(shortened)));
  }
}

}  // namespace

bool has_tool_history(const Conversation& conversation) {
  return std::any_of(
      conversation.messages().begin(), conversation.messages().end(),
      [](const Value& message) { return is_result(message) || member(message, "tool_calls").has_items(); });
}

void adapt_tools(Conversation& conversation, const ToolTraits& traits) {
  const bool has_tools = conversation.tools().truthy();
  const ToolTraits::History writes = has_tools ? traits.with_tools : traits.without_tools;
  Values messages = conversation.messages();
  for (Value& message : messages) {
    if (!member(message, "tool_calls").truthy()) {
      message = without_member(message, "tool_calls");  // Some templates take an empty list for a call.
    } else if (!writes.calls) {
      message = with_calls_as_text(message, traits);
    }
  }
  if (!writes.results) messages = with_results_as_text(messages);
  if (traits.loses_system_before_a_result) move_system_into_last_question(messages);
  if (traits.syntax && is_mistral(*traits.syntax)) shorten_ids(messages);
  if (has_tools && !traits.describes_tools) {
    describe_tools(messages, conversation.tools(), traits.takes_system);
    conversation.drop_tools();
  }
  conversation.replace_messages(std::move(messages));
}

void rename_developer_role(Conversation& conversation) {
  Values messages = conversation.messages();
  for (Value& message : messages) {
    if (has_role(message, "developer")) message = with_member(message, "role", Value::of_text("system"));
  }
  conversation.replace_messages(std::move(messages));
}

Value json_text(const Value& value) {
  return jinja::to_json(value, {.item_separator = Text(", "), .key_separator = Text(": ")});
}

}  // namespace aprhost::chat
