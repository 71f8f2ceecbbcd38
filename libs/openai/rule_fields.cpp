#include "libs/openai/rule_fields.hpp"

#include "aprhost/sdk/exact_json.hpp"

namespace aprhost::openai {
namespace {

using ToolChoice = chat::ReplyRules::ToolChoice;
using SchemaPointer = std::shared_ptr<const Json>;

// {"type": "function", "function": {"name": ...}}, or with the name at the top, as in the Responses API.
std::string read_function_name(const Json& tool, const std::string& place) {
  Fields outer(tool, place);
  outer.allow_only("type", R"("function")");
  const Json* nested = outer.find("function");
  Fields function(nested != nullptr ? *nested : tool,
                  nested != nullptr ? outer.full_name("function") : place);
  function.require("name");
  return function.text("name").value_or("");
}

void read_allowed_tools(Fields& choice, chat::ReplyRules& rules) {
  const Json* nested = choice.find("allowed_tools");
  Fields allowed(nested != nullptr ? *nested : choice.object(),
                 nested != nullptr ? "tool_choice.allowed_tools" : "tool_choice");
  const std::string mode = allowed.text("mode").value_or("auto");
  if (mode != "auto" && mode != "required")
    refuse_field(allowed.full_name("mode"), R"(must be "auto" or "required")");
  rules.tool_choice = mode == "auto" ? ToolChoice::kAuto : ToolChoice::kRequired;
  const Json& tools = allowed.require("tools");
  if (!tools.is_array()) refuse_field(allowed.full_name("tools"), "must be an array");
  std::vector<std::string>& names = rules.allowed_functions.emplace();
  for (const Json& tool : tools)
    names.push_back(
        read_function_name(tool, sdk::concat(allowed.full_name("tools"), '[', names.size(), ']')));
}

void read_tool_choice(const Json& given, chat::ReplyRules& rules) {
  rules.allowed_functions.reset();
  if (given == "auto") {
    rules.tool_choice = ToolChoice::kAuto;
  } else if (given == "none") {
    rules.tool_choice = ToolChoice::kNone;
  } else if (given == "required" || given == "any") {  // The second is Mistral's word.
    rules.tool_choice = ToolChoice::kRequired;
  } else if (!given.is_object()) {
    refuse_field("tool_choice", R"(must be "auto", "none", "required" or an object)");
  } else if (Fields choice(given, "tool_choice"); choice.text("type") == "allowed_tools") {
    read_allowed_tools(choice, rules);
  } else {
    rules.tool_choice = ToolChoice::kNamed;
    rules.function = read_function_name(given, "tool_choice");
  }
}

// Shared, so that it can be told from a schema that the request gave.
SchemaPointer any_object() {
  static const auto schema = std::make_shared<const Json>(Json{{"type", "object"}});
  return schema;
}

// vLLM also takes a schema as JSON in a string.
SchemaPointer find_schema(Fields& fields, std::string_view name) {
  const Json* given = fields.find(name);
  if (given == nullptr || *given == Json("")) return nullptr;
  Json schema;
  try {
    schema = given->is_string() ? sdk::parse_exact_json(given->get_ref<const std::string&>()) : *given;
  } catch (const sdk::Error& error) {
    refuse_field(fields.full_name(name), "must be a JSON schema: ", error.what());
  }
  if (!schema.is_object()) refuse_field(fields.full_name(name), "must be a JSON schema, which is an object");
  return std::make_shared<const Json>(std::move(schema));
}

// llama.cpp has the schema beside the type, which may be either.
SchemaPointer read_response_format(const Json& given) {
  Fields format(given, "response_format");
  SchemaPointer schema = find_schema(format, "schema");
  if (const Json* named = format.find("json_schema")) {
    if (schema) refuse_field("response_format.schema", "cannot go with 'json_schema'");
    Fields wrapper(*named, "response_format.json_schema");
    wrapper.require("schema");
    schema = find_schema(wrapper, "schema");
  }
  const std::optional<std::string> type = format.text("type");
  if (type == "json_object") return schema ? schema : any_object();
  if (type == "json_schema") {
    if (!schema) refuse_field("response_format.json_schema", "is missing");
    return schema;
  }
  if (type != "text" && !given.empty())
    refuse_field("response_format.type", R"(must be "text", "json_object" or "json_schema")");
  if (schema)
    refuse_field("response_format.type", R"(must be "json_schema", or the schema would be ignored)");
  return nullptr;
}

SchemaPointer read_structured_outputs(const Json& given) {
  Fields outputs(given, "structured_outputs");
  const SchemaPointer schema = find_schema(outputs, "json");
  const bool wants_object = outputs.flag("json_object").value_or(false);
  outputs.allow({"disable_any_whitespace", "whitespace_pattern", "disable_fallback"});
  outputs.allow_only("disable_additional_properties", "false");
  outputs.refuse_the_rest();
  return schema || !wants_object ? schema : any_object();
}

}  // namespace

void read_tool_rules(Fields& fields, chat::ReplyRules& rules) {
  if (const Json* choice = fields.find("tool_choice")) read_tool_choice(*choice, rules);
  rules.parallel_calls = fields.flag("parallel_tool_calls").value_or(rules.parallel_calls);
}

void read_schema(Fields& fields, chat::ReplyRules& rules) {
  SchemaPointer found;
  const auto take = [&](std::string_view name, const SchemaPointer& schema) {
    if (!schema || (found && (schema == any_object() || *schema == *found))) return;
    if (found && found != any_object()) refuse_field(name, "cannot go with '", rules.schema_name, "'");
    found = rules.schema = schema;
    rules.schema_name = name;
  };
  if (const Json* format = fields.find("response_format")) {
    rules.schema = nullptr;
    take("response_format", read_response_format(*format));
  }
  for (const std::string_view name : {"json_schema", "guided_json"}) take(name, find_schema(fields, name));
  if (const Json* outputs = fields.find("structured_outputs"))
    take("structured_outputs", read_structured_outputs(*outputs));
  if (const Json* format = fields.find("format"))
    take("format", *format == "json" ? any_object() : find_schema(fields, "format"));
}

}  // namespace aprhost::openai
