#include "libs/chat/adaptation.hpp"

#include <algorithm>
#include <map>

#include "libs/chat/calls/syntax.hpp"
#include "libs/chat/messages.hpp"
#include "libs/jinja/printing.hpp"

namespace aprhost::chat {
namespace {

using jinja::Text;
using jinja::Value;
using jinja::Values;

// The tags, and the words "If none of the functions can be used", are from the model card of
// HuggingFaceTB/SmolLM2-1.7B-Instruct (Apache License 2.0). That model was trained on them, and without those
// words it calls a function whether or not one fits.
constexpr std::string_view kBeforeTools =
    "If none of the functions can be used, answer the question from your own knowledge.\n\n"
    "The functions are:\n<tools>";
constexpr std::string_view kAfterTools =
    "</tools>\n\nTo call one or more of them, reply with a list in exactly this format:\n"
    R"(<tool_call>[{"name": "func_name", "arguments": {"argument": "value"}}]</tool_call>)";
// Small models repeat any marker that they see around a result, and call again unless asked for the answer.
constexpr std::string_view kAfterResults = "\n\nIf that is all you need, tell me the answer in plain words.";

void append_content(Text& text, const Value& message) {
  const Value content = member(message, "content");
  if (content.truthy()) text.append(content.text());
}

// A tool or a call, with or without OpenAI's wrapper.
Value function_of(const Value& item) {
  return member(item, "function").truthy() ? member(item, "function") : item;
}

// The results from `first` to `end` answer the calls of the message before them. Most templates write no ids,
// so only the order says which. A result without an id takes the first place that is left.
void order_results(Values& messages, size_t first, size_t end, bool writes_ids) {
  const Values calls = first == 0 ? Values() : calls_of(messages[first - 1]);
  std::multimap<std::string, size_t> unanswered;
  for (size_t i = 0; i < calls.size(); ++i) {
    const Value id = member(calls[i], "id");
    if (id.truthy()) unanswered.emplace(json_text(id).bytes(), i);
  }
  if (!calls.empty() && unanswered.empty()) return;
  Values ordered(end - first);
  Values unnamed;
  for (size_t i = first; i < end; ++i) {
    const Value id = member(messages[i], "tool_call_id");
    if (!id.truthy()) {
      unnamed.push_back(messages[i]);
      continue;
    }
    const std::string key(json_text(id).bytes());
    const auto call = unanswered.lower_bound(key);
    const bool is_known = call != unanswered.end() && call->first == key;
    if (!is_known || call->second >= ordered.size()) {
      sdk::fail(sdk::Status::kBadArgument, "messages[", i, "]: the 'tool_call_id' ", key,
                is_known ? " follows a call that has no result"
                         : " is that of no unanswered call in the assistant's message before it");
    }
    ordered[call->second] = messages[i];
    unanswered.erase(call);
  }
  if (writes_ids && unnamed.empty()) return;
  auto next = unnamed.begin();
  for (const Value& result : ordered) messages[first++] = result.truthy() ? result : *next++;
}

void order_results(Values& messages, bool writes_ids) {
  for (size_t first = 0, end = 0; first < messages.size(); first = end + 1) {
    end = first;
    while (end < messages.size() && is_result(messages[end])) ++end;
    if (end != first) order_results(messages, first, end, writes_ids);
  }
}

// Each call gets a message of its own, and then its result.
Values with_single_calls(const Values& messages) {
  Values out;
  for (size_t i = 0; i < messages.size(); ++i) {
    const Values calls = calls_of(messages[i]);
    if (calls.empty()) out.push_back(messages[i]);
    for (const Value& call : calls) {
      const Value message = &call == calls.data() ? messages[i] : message_of("assistant", Text());
      out.push_back(with_member(message, "tool_calls", Value::of_items({call})));
      if (i + 1 < messages.size() && is_result(messages[i + 1])) out.push_back(messages[++i]);
    }
  }
  return out;
}

Values with_replies_to_results(const Values& messages) {
  Values out;
  for (const Value& message : messages) {
    if (!out.empty() && is_result(out.back()) && !is_result(message) && !has_role(message, "assistant"))
      out.push_back(message_of("assistant", Text()));
    out.push_back(message);
  }
  return out;
}

// Such a template would end the assistant's turn at that content, and open no new one. In the turn under way
// it becomes reasoning, which stands before the calls. Of earlier turns the template keeps no reasoning, so
// there it joins the reply that ends the turn.
void move_content_away_from_calls(Values& messages) {
  size_t turn_start = messages.size();
  while (turn_start > 0 && !has_role(messages[turn_start - 1], "user")) --turn_start;
  Text carried;
  for (size_t i = 0; i < messages.size(); ++i) {
    Value& message = messages[i];
    if (!has_role(message, "assistant")) continue;
    const Value content = member(message, "content");
    if (i + 1 == messages.size() || !is_result(messages[i + 1])) {
      append_paragraph(carried, content);
      message = with_member(message, "content", Value::of_text(std::exchange(carried, {})));
      continue;
    }
    message = with_member(message, "content", Value::of_text(""));
    if (i < turn_start) {
      append_paragraph(carried, content);
    } else if (content.truthy()) {
      Text reasoning;
      append_paragraph(reasoning, member(message, "reasoning_content"));
      append_paragraph(reasoning, content);
      const Value text = Value::of_text(std::move(reasoning));
      for (const char* name : {"reasoning_content", "thinking", "reasoning"})
        message = with_member(message, name, text);
    }
  }
}

// The tools then have a user's message to stand in.
void begin_with_user(Values& messages) {
  const auto first = messages.begin() + (!messages.empty() && has_role(messages[0], "system") ? 1 : 0);
  if (first != messages.end() && !has_role(*first, "user"))
    messages.insert(first, message_of("user", Text()));
}

Value with_calls_as_text(const Value& message, const ToolTraits& traits) {
  if (traits.syntax == nullptr || traits.syntax->write == nullptr) {
    sdk::fail(sdk::Status::kBadArgument, "the chat template leaves out the tool calls of earlier messages");
  }
  std::vector<Text> objects;
  for (const Value& call : calls_of(message)) {
    Text& object = objects.emplace_back("{\"name\": ");
    object.append(json_text(member(function_of(call), "name")).text());
    object.append(", \"arguments\": ");
    object.append(json_text(member(function_of(call), "arguments")).text());
    object.append("}");
  }
  Text text;
  append_content(text, message);
  traits.syntax->write(objects, text);
  return with_member(without_member(message, "tool_calls"), "content", Value::of_text(std::move(text)));
}

void append_result(Text& text, const Value& result, const Value& name, const CallMarkers& markers) {
  if (text.size() != 0) text.append(markers.opener.empty() ? "\n\n" : "\n");
  if (!markers.opener.empty()) {
    text.append(markers.opener);
  } else {
    text.append("The result of ");
    text.append(name.is(jinja::Kind::kString) ? name.text() : Text("the call").view());
    text.append(" is:\n");
  }
  append_content(text, result);
  text.append(markers.closer);
}

// A run of results becomes one user's turn, together with a user's message right after it, as some templates
// insist that turns alternate.
Values with_results_as_text(const Values& messages, const CallMarkers& markers) {
  Values out;
  for (size_t i = 0; i < messages.size(); ++i) {
    if (!is_result(messages[i])) {
      out.push_back(messages[i]);
      continue;
    }
    const Values calls = i == 0 ? Values() : calls_of(messages[i - 1]);
    Text text;
    for (size_t call = 0; i < messages.size() && is_result(messages[i]); ++i, ++call) {
      const Value named = call < calls.size() ? function_of(calls[call]) : messages[i];
      append_result(text, messages[i], member(named, "name"), markers);
    }
    if (i < messages.size() && has_role(messages[i], "user")) {
      text.append("\n\n");
      append_content(text, messages[i]);
    } else {
      if (markers.opener.empty()) text.append(kAfterResults);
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
    text.append(&tool == tools.items().data() ? "[" : ", ");
    text.append(R"({"type": "function", "function": )");
    text.append(json_text(function_of(tool)).text());
    text.append("}");
  }
  text.append("]");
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

void put_tools_into_system(Values& messages, const Value& tools) {
  if (messages.empty() || !has_role(messages[0], "system"))
    messages.insert(messages.begin(),
                    message_of("system", Text("You are a helpful assistant with some tools.")));
  Values functions;
  for (const Value& tool : tools.items()) functions.push_back(function_of(tool));
  messages[0] = with_member(messages[0], "tools", json_text(Value::of_items(std::move(functions))));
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
  order_results(messages, writes.result_ids);
  if (!writes.results)
    messages = with_results_as_text(messages,
                                    traits.syntax == nullptr ? CallMarkers() : traits.syntax->result_markers);
  for (Value& message : messages) {
    if (!member(message, "content").truthy()) message = with_member(message, "content", Value::of_text(""));
    if (!member(message, "tool_calls").truthy()) {
      message = without_member(message, "tool_calls");  // Some templates take an empty list for a call.
    } else if (!writes.calls) {
      message = with_calls_as_text(message, traits);
    }
  }
  if (writes.one_call_a_message) messages = with_single_calls(messages);
  if (writes.needs_reply_to_results || writes.content_after_results)
    messages = with_replies_to_results(messages);
  if (writes.content_after_results) move_content_away_from_calls(messages);
  if (has_tools && traits.gives_first_message_to_user) begin_with_user(messages);
  if (traits.loses_system_before_a_result) move_system_into_last_question(messages);
  if (traits.syntax != nullptr && traits.syntax->needs_short_ids) shorten_ids(messages);
  if (has_tools && traits.takes_tools_from_system) {
    put_tools_into_system(messages, conversation.tools());
    conversation.drop_tools();
  } else if (has_tools && !traits.describes_tools) {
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
