#include "libs/chat/conversation.hpp"

#include <algorithm>

#include "aprhost/sdk/exact_json.hpp"
#include "libs/chat/messages.hpp"

namespace aprhost::chat {
namespace {

using core::Origin;
using jinja::Dict;
using jinja::Value;
using sdk::Json;

// A role becomes template text, and some templates build a token from it, so it cannot be just any word.
constexpr std::string_view kRoles[] = {"system", "developer", "user",   "assistant",
                                       "tool",   "function",  "ipython"};

template <class... Parts>
[[noreturn]] void malformed(const Parts&... parts) {
  sdk::fail(sdk::Status::kMalformed, parts...);
}

const Json& require(const Json& value, Json::value_t type, std::string_view name) {
  if (value.type() != type)
    malformed(name, " must be a JSON ", Json(type).type_name(), ", not ", value.type_name());
  return value;
}

// Null for a member that is missing.
const Json& json_member(const Json& object, const std::string& name) {
  static const Json null;
  const auto found = object.find(name);
  return found == object.end() ? null : *found;
}

const std::string& text_member(const Json& object, const std::string& name) {
  const Json& value = json_member(object, name);
  if (value.is_null()) malformed("'", name, "' is missing");
  return require(value, Json::value_t::string, "'" + name + "'").get_ref<const std::string&>();
}

// Runs `visit` on each of an array of objects. An error names the item.
template <class Visit>
void for_each_object(const Json& array, std::string_view name, const Visit& visit) {
  require(array, Json::value_t::array, sdk::concat("'", name, "'"));
  for (size_t i = 0; i < array.size(); ++i) {
    const std::string place = sdk::concat(name, '[', i, ']');
    require(array[i], Json::value_t::object, place);
    sdk::with_subject(place, [&] { visit(array[i]); });
  }
}

Value key(std::string_view name) { return Value::of_text(name); }

// Text parts are joined by line breaks, so that "12" and "7" stay two numbers. Given a list, most templates
// fail, print its repr, or leave the text out.
Value read_content(const Json& content, Origin origin) {
  if (content.is_string()) return to_value(content, origin);
  if (!content.is_array()) {
    malformed("'content' must be a string, an array of text parts or null, not ", content.type_name());
  }
  jinja::Text text;
  for_each_object(content, "content", [&](const Json& part) {
    const std::string& type = text_member(part, "type");
    if (type != "text") malformed("only parts of type 'text' are supported, not '", type, "'");
    if (&part != &content.front()) text.append("\n", origin);
    text.append(text_member(part, "text"), origin);
  });
  return Value::of_text(std::move(text));
}

// A model may have written them wrongly, or been cut off, and its conversation must still go on.
Json parse_arguments(const std::string& text) {
  const auto verbatim = [&] { return Json::object({{"arguments", text}}); };
  try {
    Json parsed = sdk::parse_exact_json(text.empty() ? "{}" : text);
    return parsed.is_object() ? std::move(parsed) : verbatim();
  } catch (const sdk::Error&) {
    return verbatim();
  }
}

// OpenAI's clients send the arguments as JSON in a string, which a template would encode a second time.
Value read_function_call(const Json& function, Origin origin) {
  text_member(function, "name");
  Json arguments = json_member(function, "arguments");
  if (arguments.is_string()) arguments = parse_arguments(text_member(function, "arguments"));
  if (arguments.is_null()) arguments = Json::object();
  Dict out = to_value(function, origin).dict();
  out.set(key("arguments"), to_value(require(arguments, Json::value_t::object, "'arguments'"), origin));
  return Value::of_dict(std::move(out));
}

Value read_tool_calls(const Json& calls, Origin origin) {
  jinja::Values out;
  for_each_object(calls, "tool_calls", [&](const Json& call) {
    if (!call.contains("function")) return out.push_back(read_function_call(call, origin));
    Dict wrapper = to_value(call, origin).dict();
    wrapper.set(key("function"),
                read_function_call(
                    require(json_member(call, "function"), Json::value_t::object, "'function'"), origin));
    out.push_back(Value::of_dict(std::move(wrapper)));
  });
  return Value::of_items(std::move(out));
}

// As transformers does, this drops null members and offers reasoning under each name that templates read.
Value read_message(const Json& message) {
  const std::string& role = text_member(message, "role");
  if (std::find(std::begin(kRoles), std::end(kRoles), role) == std::end(kRoles)) {
    malformed("the role '", role.substr(0, 80), "' is not one of ", sdk::join(kRoles));
  }
  const Origin origin = role == "assistant" ? Origin::kAssistant : Origin::kMessage;
  // A tool may have returned nothing, and a client may have no system prompt.
  const bool may_be_null = role == "assistant" || (role != "user" && message.contains("content"));
  if (!may_be_null && json_member(message, "content").is_null()) malformed("'content' is missing");
  if (!json_member(message, "function_call").is_null())
    malformed("'function_call' is obsolete; use 'tool_calls'");
  for (const char* name : {"images", "audio", "videos", "files", "attachments"}) {
    if (to_value(json_member(message, name), origin).truthy())
      malformed("'", name, "' is not supported; a message can hold only text");
  }

  std::optional<Value> reasoning;
  for (const char* name : kReasoningNames) {
    if (!reasoning && !json_member(message, name).is_null())
      reasoning = to_value(json_member(message, name), origin);
  }
  Dict out;
  if (reasoning) out.set(key("thinking"), *reasoning);
  for (const auto& [name, value] : message.get_ref<const Json::object_t&>()) {
    if (value.is_null()) continue;
    out.set(Value::of_text(name, origin), name == "role"         ? Value::of_text(role)
                                          : name == "content"    ? read_content(value, origin)
                                          : name == "tool_calls" ? read_tool_calls(value, origin)
                                                                 : to_value(value, origin));
  }
  if (json_member(message, "content").is_null() && json_member(message, "refusal").is_string())
    out.set(key("content"), to_value(json_member(message, "refusal"), origin));
  if (reasoning) out.set(key("reasoning_content"), *reasoning);
  return Value::of_dict(std::move(out));
}

Continues read_continuation(const Json& flag) {
  if (flag == false) return Continues::kNothing;
  if (flag == true || flag == "content") return Continues::kContent;
  if (std::ranges::any_of(kReasoningNames, [&](const char* name) { return flag == name; }))
    return Continues::kReasoning;
  malformed(R"('continue_final_message' must be true, false, "content" or "reasoning_content")");
}

// Nothing of the message may come after the part that is continued.
Continues continued_part(const Value& message, Continues asked) {
  const bool has_reasoning = member(message, "reasoning_content").is(jinja::Kind::kString);
  const bool has_content = member(message, "content").is(jinja::Kind::kString);
  if (!calls_of(message).empty())
    malformed("'continue_final_message' cannot go on from a message with tool calls");
  if (asked == Continues::kContent && has_content) return asked;
  if (!has_reasoning) {
    malformed("'continue_final_message' is set, but the last message has no ",
              asked == Continues::kContent ? "content" : "reasoning");
  }
  if (member(message, "content").truthy())
    malformed("'continue_final_message' names the reasoning, but the last message has content after that");
  return Continues::kReasoning;
}

}  // namespace

Value to_value(const Json& json, Origin origin) {
  if (json.is_string()) return Value::of_text(json.get_ref<const std::string&>(), origin);
  if (json.is_boolean()) return Value::of_boolean(json.get<bool>());
  if (json.is_number_unsigned()) return Value::of_unsigned(json.get<uint64_t>());
  if (json.is_number_integer()) return Value::of_integer(json.get<int64_t>());
  if (json.is_number_float()) return Value::of_float(json.get<double>());
  if (json.is_binary())
    return Value::of_digits(std::string(json.get_binary().begin(), json.get_binary().end()));
  if (json.is_array()) {
    jinja::Values items;
    for (const Json& item : json) items.push_back(to_value(item, origin));
    return Value::of_items(std::move(items));
  }
  if (!json.is_object()) return {};
  Dict entries;
  for (const auto& [name, item] : json.get_ref<const Json::object_t&>()) {
    entries.set(Value::of_text(name, origin), to_value(item, origin));
  }
  return Value::of_dict(std::move(entries));
}

Conversation Conversation::from_json(const Json& request) {
  if (!request.is_array() && json_member(request, "messages").is_null())
    malformed("expected a JSON object with 'messages'");
  Conversation conversation;
  conversation.update(request);
  return conversation;
}

void Conversation::update(const Json& request) {
  if (const Json& messages = request.is_array() ? request : json_member(request, "messages");
      !messages.is_null()) {
    jinja::Values read;
    for_each_object(messages, "messages",
                    [&](const Json& message) { read.push_back(read_message(message)); });
    if (read.empty()) malformed("'messages' is empty");
    messages_ = std::move(read);
  }
  if (const Json& tools = json_member(request, "tools"); !tools.is_null()) {
    for_each_object(tools, "tools", [](const Json& tool) {
      if (tool.contains("function")) {
        text_member(require(json_member(tool, "function"), Json::value_t::object, "'function'"), "name");
      }
    });
    tools_ = to_value(tools, Origin::kMessage);
  }
  if (const Json& documents = json_member(request, "documents"); !documents.is_null()) {
    for_each_object(documents, "documents", [](const Json&) {});
    set_variable("documents", documents);
  }
  if (const Json& wanted = json_member(request, "add_generation_prompt"); !wanted.is_null()) {
    set_variable("add_generation_prompt", require(wanted, Json::value_t::boolean, "'add_generation_prompt'"));
  }
  if (const Json& variables = json_member(request, "chat_template_kwargs"); !variables.is_null()) {
    require(variables, Json::value_t::object, "'chat_template_kwargs'");
    for (const auto& [name, value] : variables.get_ref<const Json::object_t&>()) {
      // To transformers it is one more keyword argument.
      if (name == "continue_final_message") {
        continues_ = read_continuation(value);
      } else {
        set_variable(name, value);
      }
    }
  }
  if (const Json& flag = json_member(request, "continue_final_message"); !flag.is_null())
    continues_ = read_continuation(flag);
  if (continues_ == Continues::kNothing || messages_.empty()) return;
  if (const Value* opens = variables_.find(key("add_generation_prompt")); opens != nullptr && opens->truthy())
    malformed("'continue_final_message' cannot go with 'add_generation_prompt', which opens a new message");
  continues_ = continued_part(messages_.back(), continues_);
}

void Conversation::add_message(const Json& message) {
  const std::string place = sdk::concat("messages[", messages_.size(), ']');
  require(message, Json::value_t::object, place);
  messages_.push_back(sdk::with_subject(place, [&] { return read_message(message); }));
  finish_last_message();
}

void Conversation::add_text(std::string_view role, std::string_view text) {
  add_message({{"role", role}, {"content", text}});
}

void Conversation::set_variable(std::string_view name, const Json& value) {
  if (name == "messages" || name == "tools") {
    sdk::fail(sdk::Status::kBadArgument, "'", name,
              "' belongs to the conversation, so it is not a template variable");
  }
  variables_.set(key(name), to_value(value, Origin::kMessage));
}

}  // namespace aprhost::chat
