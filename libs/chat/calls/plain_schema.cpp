#include "libs/chat/calls/plain_schema.hpp"

#include <algorithm>

#include "aprhost/sdk/json.hpp"
#include "libs/jinja/printing.hpp"

namespace aprhost::chat {
namespace {

using sdk::Json;

constexpr size_t kMaxDepth = 50;
constexpr size_t kMaxKeywords = 100;
constexpr size_t kMaxExpandedBytes = 1 << 20;
constexpr const char* kUnions[] = {"anyOf", "oneOf", "allOf"};
constexpr const char* kUnshownKeywords[] = {
    "default",          "format",           "pattern",    "minLength", "maxLength", "minimum",    "maximum",
    "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems",  "maxItems",  "uniqueItems"};

Json take(Json& object, const char* name) {
  const auto found = object.find(name);
  if (found == object.end()) return nullptr;
  Json value = std::move(*found);
  object.erase(found);
  return value;
}

// What the schema says itself outranks the part.
void merge(Json& schema, const Json& part) {
  for (const auto& [name, value] : part.get_ref<const Json::object_t&>()) schema.emplace(name, Json(value));
}

void add_to_description(Json& owner, const Json& keywords) {
  if (keywords.empty()) return;
  Json& description = owner["description"];
  const jinja::Value text =
      jinja::to_json(to_value(keywords, core::Origin::kMessage),
                     {.item_separator = jinja::Text(","), .key_separator = jinja::Text(":")});
  description =
      sdk::concat(description.is_string() ? description.get<std::string>() + ' ' : "", text.bytes());
}

class Simplifier {
 public:
  explicit Simplifier(const ToolTraits& traits) : traits_(traits) {}

  void simplify_parameters(Json& function) {
    Json& parameters = function["parameters"];
    root_ = counted(parameters);
    open_ = {&root_};
    simplify(parameters, 0);
    Json rest = Json::object();
    for (const char* name : kUnions) {
      if (!parameters.contains(name)) continue;
      rest[name] = take(parameters, name);
      if (std::ranges::any_of(rest[name], [](const Json& branch) { return branch.contains("properties"); }))
        sdk::fail(sdk::Status::kBadArgument, "the chat template would leave out '", name, "' at #");
    }
    if (parameters.is_object() && !parameters.empty()) parameters.emplace("type", "object");
    add_to_description(function, rest);
  }

 private:
  void simplify(Json& schema, size_t depth) {
    if (!schema.is_object()) return;
    if (depth > kMaxDepth || schema.size() > kMaxKeywords) {
      sdk::fail(sdk::Status::kBadArgument, "for this chat template, parameters may have ", kMaxDepth,
                " levels of ", kMaxKeywords, " keywords each");
    }
    take(schema, "$defs");
    take(schema, "definitions");
    if (schema.contains("items")) simplify(schema["items"], depth + 1);
    if (schema.contains("properties") && schema["properties"].is_object())
      simplify_properties(schema["properties"], depth + 1);
    for (const char* name : kUnions) simplify_union(schema, name, depth + 1);
    expand_reference(schema, depth + 1);

    if (schema.contains("const")) schema.emplace("enum", Json::array({take(schema, "const")}));
    if (schema.contains("type") && schema["type"].is_array()) {
      Json& types = schema["type"];
      const bool is_nullable =
          types.size() > 1 && std::erase(types.get_ref<Json::array_t&>(), Json("null")) != 0;
      if (types.size() == 1) types = Json(types[0]);
      if (is_nullable) schema["nullable"] = true;
    }
    if (schema.contains("properties")) schema.emplace("type", "object");
  }

  void simplify_properties(Json& properties, size_t depth) {
    std::vector<std::pair<std::string, Json>> shown;
    for (auto& [name, schema] : properties.get_ref<Json::object_t&>()) {
      simplify(schema, depth);
      if (schema.is_object()) describe_the_rest(schema);
      // With a space behind it the name is no keyword, and the reader of a call drops that space.
      std::string key = name;
      if (std::ranges::count(traits_.lost_parameter_names, name) != 0) {
        while (properties.contains(key)) key += ' ';
      }
      shown.emplace_back(std::move(key), std::move(schema));
    }
    properties = Json::object_t(std::make_move_iterator(shown.begin()), std::make_move_iterator(shown.end()));
  }

  void simplify_union(Json& schema, const char* name, size_t depth) {
    if (!schema.contains(name) || !schema[name].is_array()) return;
    Json::array_t branches = take(schema, name).get<Json::array_t>();
    if (branches.size() > 1 && std::erase(branches, Json::object({{"type", "null"}})) != 0)
      schema["nullable"] = true;
    for (Json& branch : branches) simplify(branch, depth);
    if (branches.size() == 1 && branches[0].is_object()) return merge(schema, branches[0]);
    schema[name] = std::move(branches);
  }

  // One that leads nowhere stays, as does one to a schema around it.
  void expand_reference(Json& schema, size_t depth) {
    const Json* target = schema.contains("$ref") ? resolve(schema["$ref"]) : nullptr;
    if (target == nullptr) return;
    if (std::ranges::count(open_, target) != 0) {
      if (target->contains("properties")) schema.emplace("type", "object");
      return;
    }
    Json copy = counted(*target);
    open_.push_back(target);
    simplify(copy, depth);
    open_.pop_back();
    schema.erase("$ref");
    merge(schema, copy);
  }

  const Json& counted(const Json& schema) {
    expanded_bytes_ += schema.dump().size();
    if (expanded_bytes_ > kMaxExpandedBytes) {
      sdk::fail(sdk::Status::kBadArgument,
                "this chat template needs each '$ref' written out, and then the parameters are over ",
                kMaxExpandedBytes, " bytes");
    }
    return schema;
  }

  const Json* resolve(const Json& reference) const {
    const std::string* text = reference.get_ptr<const std::string*>();
    if (text == nullptr || !text->starts_with('#')) return nullptr;
    try {
      const Json& target = root_.at(Json::json_pointer(text->substr(1)));
      return target.is_object() ? &target : nullptr;
    } catch (const Json::exception&) {
      return nullptr;
    }
  }

  // Of a property, such a template shows only the description, the type and what belongs to that type.
  static void describe_the_rest(Json& schema) {
    Json rest = Json::object();
    const Json type = schema.value("type", Json());
    for (const char* name : {"$ref", "anyOf", "oneOf", "allOf", "enum", "additionalProperties"}) {
      if (!schema.contains(name) || !(schema[name].is_structured() || schema[name].is_string())) continue;
      if (std::string_view(name) != "enum" || type != "string") rest[name] = take(schema, name);
    }
    for (const char* name : kUnshownKeywords) {
      if (schema.contains(name) && !schema[name].is_null()) rest[name] = take(schema, name);
    }
    if (type == "object") schema.emplace("properties", Json::object());
    schema.emplace("type", "any");
    add_to_description(schema, rest);
  }

  const ToolTraits& traits_;
  Json root_;
  std::vector<const Json*> open_;  // The targets that are being expanded.
  size_t expanded_bytes_ = 0;      // Of all functions.
};

}  // namespace

Json with_plain_schemas(Json tools, const ToolTraits& traits) {
  Simplifier simplifier(traits);
  for (size_t i = 0; i < tools.size(); ++i) {
    Json& function = tools[i].contains("function") ? tools[i]["function"] : tools[i];
    if (!function.contains("parameters")) continue;
    sdk::with_subject(sdk::concat("tools[", i, ']'), [&] { simplifier.simplify_parameters(function); });
  }
  return tools;
}

}  // namespace aprhost::chat
