#include "libs/grammar/validator/references.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/pieces.hpp"
#include "libs/grammar/validator/instance.hpp"

namespace aprhost::grammar::validation {
namespace {

// The keywords that hold a subschema or a list of them, and those that hold subschemas by name.
constexpr std::string_view kHoldsSchemas[] = {"additionalItems",
                                              "additionalProperties",
                                              "allOf",
                                              "anyOf",
                                              "contains",
                                              "else",
                                              "if",
                                              "items",
                                              "not",
                                              "oneOf",
                                              "prefixItems",
                                              "propertyNames",
                                              "then",
                                              "unevaluatedItems",
                                              "unevaluatedProperties"};
constexpr std::string_view kNamesSchemas[] = {
    "$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"};

std::string_view text_at(const sdk::Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || !found->is_string()) return {};
  return found->get_ref<const std::string&>();
}

int draft_of(const sdk::Json& root) {
  for (const int draft : {3, 4, 6, 7}) {
    if (text_at(root, "$schema").find(sdk::concat("/draft-0", draft)) != std::string_view::npos) return draft;
  }
  return 2020;
}

std::pair<std::string_view, std::string_view> split_fragment(std::string_view uri) {
  const size_t mark = uri.find('#');
  return {uri.substr(0, mark), mark == std::string_view::npos ? "" : uri.substr(mark + 1)};
}

// RFC 3986, section 5.2, for a reference without a fragment.
std::string absolute_uri(std::string_view base, std::string_view reference) {
  if (reference.empty()) return std::string(base);
  if (reference.find(':') < reference.find_first_of("/?")) return std::string(reference);
  if (reference.starts_with("//")) return sdk::concat(base.substr(0, base.find(':') + 1), reference);
  base = base.substr(0, base.find('?'));
  const size_t authority = base.find("://");
  const size_t path =
      authority == std::string_view::npos ? 0 : std::min(base.find('/', authority + 3), base.size());
  const std::filesystem::path folder = std::filesystem::path(base.substr(path)).parent_path();
  return sdk::concat(base.substr(0, path), ("/" / folder / reference).lexically_normal().string());
}

std::string unescaped_fragment(std::string_view text) {
  std::string out;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = 0;
    const char* digits = text.data() + i + 1;
    const bool escaped = text[i] == '%' && i + 2 < text.size() &&
                         std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    out += escaped ? static_cast<char>(byte) : text[i];
    if (escaped) i += 2;
  }
  return out;
}

}  // namespace

References::References(const Json& root, Budget& budget)
    : budget_(budget), draft_(draft_of(root)), resources_{{&root, "", {}}}, by_uri_{{"", 0}} {
  index(root, 0);
}

void References::index(const Json& json, uint32_t resource) {
  if (!json.is_object()) return;
  budget_.spend(64 + 16 * json.size());
  resource = identify(json, resource);
  for (const auto& [keyword, value] : json.get_ref<const Json::object_t&>()) {
    const bool holds = std::ranges::binary_search(kHoldsSchemas, std::string_view(keyword));
    if (holds && !value.is_array()) {
      index(value, resource);
    } else if (holds || std::ranges::binary_search(kNamesSchemas, std::string_view(keyword))) {
      for (const Json& child : value) index(child, resource);
    }
  }
}

uint32_t References::identify(const Json& json, uint32_t resource) {
  // Up to draft 7, whatever stands beside a `$ref` is ignored. A root is still known by its name.
  const bool is_ignored = draft_ <= 7 && json.contains("$ref") && &json != resources_[0].json;
  const auto [uri, fragment] = split_fragment(is_ignored ? "" : text_at(json, draft_ <= 4 ? "id" : "$id"));
  if (!uri.empty()) {
    budget_.spend(256 + 64 * (resources_[resource].uri.size() + uri.size()));
    std::string absolute = absolute_uri(resources_[resource].uri, uri);
    if (absolute != resources_[resource].uri) {
      resource = static_cast<uint32_t>(resources_.size());
      by_uri_.emplace(absolute, resource);
      by_json_.emplace(&json, resource);
      resources_.push_back({&json, std::move(absolute), {}});
    }
  }
  const std::string_view dynamic = text_at(json, "$dynamicAnchor");
  for (const std::string_view anchor : {fragment, text_at(json, "$anchor"), dynamic}) {
    if (!anchor.empty()) resources_[resource].anchors.emplace(anchor, &json);
  }
  if (!dynamic.empty() || json.contains("$recursiveAnchor")) ++dynamic_anchor_counts_[std::string(dynamic)];
  return resource;
}

References::Target References::enter(const Json& json, uint32_t resource) const {
  const auto found = by_json_.find(&json);
  return {&json, found == by_json_.end() ? resource : found->second};
}

References::Target References::resolve(std::string_view reference, uint32_t resource) {
  const auto [uri, escaped] = split_fragment(reference);
  budget_.spend(16 * reference.size());
  if (!uri.empty()) {
    budget_.spend(64 * (resources_[resource].uri.size() + uri.size()));
    const auto found = by_uri_.find(absolute_uri(resources_[resource].uri, uri));
    if (found == by_uri_.end()) {
      sdk::fail(sdk::Status::kBadArgument,
                "is followed only within the schema, as in '#/$defs/name', and not to '",
                shortened(reference), "'");
    }
    resource = found->second;
  }
  const std::string fragment = unescaped_fragment(escaped);
  if (fragment.empty() || fragment.starts_with('/')) {
    if (const Target target = follow(fragment, resource); target.json != nullptr) return target;
  } else if (const auto& anchors = resources_[resource].anchors; anchors.contains(fragment)) {
    return {anchors.at(fragment), resource};
  }
  sdk::fail(sdk::Status::kMalformed, "names '", shortened(reference), "', which is not there");
}

References::Target References::follow(std::string_view pointer, uint32_t resource) {
  Target target = enter(*resources_[resource].json, resource);
  while (!pointer.empty()) {
    const std::string step(pointer.substr(1, pointer.find('/', 1) - 1));
    pointer.remove_prefix(step.size() + 1);
    const Json* next =
        step_into(*target.json, sdk::replace_all(sdk::replace_all(step, "~1", "/"), "~0", "~"));
    if (next == nullptr) return {};
    target = enter(*next, target.resource);
  }
  return target;
}

const References::Json* References::step_into(const Json& json, const std::string& name) {
  if (json.is_array()) {
    size_t item = json.size();
    const char* end = std::from_chars(name.data(), name.data() + name.size(), item).ptr;
    return end == name.data() + name.size() && item < json.size() ? &json[item] : nullptr;
  }
  if (!json.is_object()) return nullptr;
  const auto [members, is_new] = members_.try_emplace(&json);
  if (is_new) {
    for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) members->second[key] = &value;
  }
  const auto found = members->second.find(name);
  return found == members->second.end() ? nullptr : found->second;
}

bool References::is_dynamic(std::string_view reference, const Json& target) const {
  const std::string_view name = split_fragment(reference).second;
  const bool is_anchored =
      name.empty() ? target.contains("$recursiveAnchor") : text_at(target, "$dynamicAnchor") == name;
  const auto count = dynamic_anchor_counts_.find(name);
  return is_anchored && count != dynamic_anchor_counts_.end() && count->second > 1;
}

}  // namespace aprhost::grammar::validation
