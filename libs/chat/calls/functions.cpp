#include "libs/chat/calls/functions.hpp"

#include <algorithm>

#include "aprhost/sdk/json.hpp"
#include "libs/chat/assistant.hpp"

namespace aprhost::chat {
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

// Hints for a cache or a user interface, and descriptions of the result, ask nothing of a call.
constexpr std::string_view kToolHints[] = {
    "cache_control", "defer_loading", "eager_input_streaming", "annotations", "title", "_meta",
    "return",        "response",      "output_schema",         "outputSchema"};

void refuse_other_members(const Json& object, std::initializer_list<std::string_view> known) {
  if (!object.is_object()) return;
  for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
    if (value.is_null() || std::ranges::count(known, name) + std::ranges::count(kToolHints, name) != 0)
      continue;
    fail(Status::kMalformed, "'", name, "' would be ignored; the members here are ", sdk::join(known));
  }
}

Function read_function(const Json& tool) {
  static const Json no_parameters = sdk::parse_json(R"({"properties": {}})");
  if (find_member(tool, "type", Json::value_t::string) != nullptr &&
      string_member(tool, "type") != "function") {
    fail(Status::kBadArgument, R"(only tools whose 'type' is "function" are supported)");
  }
  const Json& function = tool.contains("function") ? tool["function"] : tool;
  if (&function != &tool) refuse_other_members(tool, {"type", "function", "strict"});
  refuse_other_members(function, {"type", "name", "description", "parameters", "strict"});
  const Json* parameters = find_member(function, "parameters", Json::value_t::object);
  return {function_name(function), parameters == nullptr || parameters->empty() ? &no_parameters : parameters,
          flag_member(function, "strict", flag_member(tool, "strict", false))};
}

}  // namespace

Functions Functions::of(const Json& tools, const ReplyRules& rules) {
  std::set<std::string_view> allowed;
  if (rules.allowed_functions)
    allowed.insert(rules.allowed_functions->begin(), rules.allowed_functions->end());
  Functions functions;
  std::set<std::string, std::less<>> names;
  for (size_t i = 0; i < tools.size(); ++i) {
    Function function =
        sdk::with_subject(sdk::concat("tools[", i, ']'), [&] { return read_function(tools[i]); });
    if (!names.insert(function.name).second)
      fail(Status::kMalformed, "tools[", i, "]: the name '", function.name, "' is taken");
    function.is_strict |= rules.forces_call();
    if (rules.tool_choice == ToolChoice::kNone ||
        (rules.allowed_functions && !allowed.contains(function.name)) ||
        (rules.tool_choice == ToolChoice::kNamed && function.name != rules.function)) {
      functions.forbidden.insert(std::move(function.name));
    } else {
      functions.callable.push_back(std::move(function));
    }
  }
  if (rules.tool_choice == ToolChoice::kNamed) allowed.insert(rules.function);
  for (const std::string_view name : allowed) {
    if (!names.contains(name)) fail(Status::kBadArgument, "tool_choice: '", name, "' is not among the tools");
  }
  if (functions.callable.empty() && rules.forces_call()) {
    fail(Status::kBadArgument, "tool_choice: a call is required, but ",
         names.empty() ? "there are no tools" : "no tool is allowed");
  }
  return functions;
}

}  // namespace aprhost::chat
