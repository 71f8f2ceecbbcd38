#include <algorithm>

#include "aprhost/sdk/json.hpp"
#include "libs/chat/assistant.hpp"

namespace aprhost::chat {
namespace wire {
namespace {

using sdk::fail;
using sdk::Json;
using sdk::Status;
using ToolChoice = ReplyRules::ToolChoice;

constexpr size_t kMaxNameBytes = 128;

// Null if it is missing or null. Otherwise it must have the type.
const Json* find_member(const Json& object, const char* name, Json::value_t type) {
  const auto found = object.find(name);
  if (found == object.end() || found->is_null()) return nullptr;
  if (found->type() != type) {
    fail(Status::kMalformed, "'", name, "' must be a JSON ", Json(type).type_name(), ", not ",
         found->type_name());
  }
  return &*found;
}

const Json& require_member(const Json& object, const char* name, Json::value_t type) {
  const Json* found = find_member(object, name, type);
  if (found == nullptr) fail(Status::kMalformed, "'", name, "' is missing");
  return *found;
}

const std::string& string_member(const Json& object, const char* name) {
  return require_member(object, name, Json::value_t::string).get_ref<const std::string&>();
}

bool flag_member(const Json& object, const char* name, bool otherwise) {
  const Json* found = find_member(object, name, Json::value_t::boolean);
  return found == nullptr ? otherwise : found->get<bool>();
}

// One that needs no escape in any syntax.
const std::string& function_name(const Json& function) {
  const std::string& name = string_member(function, "name");
  const auto is_plain = [](char c) {
    return c > ' ' && c <= '~' && std::string_view("\"\\<>[]{}").find(c) == std::string_view::npos;
  };
  if (name.empty() || name.size() > kMaxNameBytes || !std::all_of(name.begin(), name.end(), is_plain)) {
    fail(Status::kMalformed, "'name' must be 1 to ", kMaxNameBytes,
         " ASCII characters, without spaces, quotes, backslashes or brackets");
  }
  return name;
}

void read_tool_choice(const Json& choice, ReplyRules& rules) {
  if (choice == "none" || choice == "required") {
    rules.tool_choice = choice == "none" ? ToolChoice::kNone : ToolChoice::kRequired;
  } else if (choice.is_object() && string_member(choice, "type") == "function") {
    rules.tool_choice = ToolChoice::kNamed;
    rules.function = function_name(require_member(choice, "function", Json::value_t::object));
  } else if (choice != "auto" && !choice.is_null()) {
    fail(Status::kMalformed, R"(must be "auto", "none", "required" or an object whose 'type' is "function")");
  }
}

std::shared_ptr<const Json> read_format(const Json& format) {
  const std::string& type = string_member(format, "type");
  if (type == "json_schema") {
    const Json& named = require_member(format, "json_schema", Json::value_t::object);
    return std::make_shared<Json>(sdk::with_subject(
        "'json_schema'", [&] { return require_member(named, "schema", Json::value_t::object); }));
  }
  if (type != "text" && type != "json_object") {
    fail(Status::kMalformed, R"('type' must be "text", "json_object" or "json_schema")");
  }
  for (const char* name : {"schema", "json_schema"}) {
    if (find_member(format, name, Json::value_t::object) == nullptr) continue;
    fail(Status::kMalformed, "'", name,
         R"(' would be ignored; write {"type": "json_schema", "json_schema": {"schema": ...}})");
  }
  return type == "text" ? nullptr : std::make_shared<Json>(sdk::parse_json(R"({"type": "object"})"));
}

}  // namespace
}  // namespace wire

ReplyRules ReplyRules::from_json(const sdk::Json& request) {
  ReplyRules rules;
  if (const auto choice = request.find("tool_choice"); choice != request.end()) {
    sdk::with_subject("tool_choice", [&] { wire::read_tool_choice(*choice, rules); });
  }
  rules.parallel_calls = wire::flag_member(request, "parallel_tool_calls", true);
  if (const sdk::Json* format = wire::find_member(request, "response_format", sdk::Json::value_t::object)) {
    rules.schema = sdk::with_subject("response_format", [&] { return wire::read_format(*format); });
  }
  return rules;
}

}  // namespace aprhost::chat
