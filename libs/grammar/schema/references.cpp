#include "libs/grammar/schema/references.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/pieces.hpp"

namespace aprhost::grammar {
namespace {

constexpr std::string_view kValueKeywords[] = {"enum", "const", "default", "examples"};
// Each has a subschema or a list of them.
constexpr std::string_view kSchemaKeywords[] = {"allOf",
                                                "anyOf",
                                                "oneOf",
                                                "not",
                                                "if",
                                                "then",
                                                "else",
                                                "items",
                                                "prefixItems",
                                                "additionalItems",
                                                "unevaluatedItems",
                                                "contains",
                                                "additionalProperties",
                                                "unevaluatedProperties",
                                                "propertyNames",
                                                "contentSchema"};
constexpr std::string_view kNamedSchemaKeywords[] = {"properties", "patternProperties", "definitions",
                                                     "$defs",      "dependencies",      "dependentSchemas"};

bool is_among(std::span<const std::string_view> keywords, std::string_view name) {
  return std::ranges::find(keywords, name) != keywords.end();
}

std::string_view text_member(const sdk::Json& object, std::string_view name) {
  const auto* text = keyword_of(object, name).get_ptr<const std::string*>();
  return text == nullptr ? std::string_view() : *text;
}

std::string percent_decoded(std::string_view text) {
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

std::string_view before_fragment(std::string_view uri) { return uri.substr(0, uri.find('#')); }

std::string fragment_of(std::string_view uri) {
  return percent_decoded(uri.substr(std::min(before_fragment(uri).size() + 1, uri.size())));
}

// As RFC 3986 resolves a reference. Neither has a fragment.
std::string absolute_uri(const std::string& base, std::string_view reference) {
  if (reference.empty()) return base;
  if (reference.find(':') < reference.find('/')) return std::string(reference);
  if (reference.starts_with("//")) return sdk::concat(base.substr(0, base.find(':') + 1), reference);
  const size_t slashes = base.find("://");
  const size_t path = slashes == std::string::npos ? 0 : std::min(base.find('/', slashes + 3), base.size());
  const std::filesystem::path old = path != 0 && path == base.size() ? "/" : base.substr(path);
  return base.substr(0, path) + (old.parent_path() / reference).lexically_normal().generic_string();
}

}  // namespace

References::References(const Json& root, Effort& effort) : root_(root), effort_(effort), draft_(root) {}

// Gives the base URI within the object.
const std::string* References::identify(const Json& object, const std::string* base) {
  std::string_view id = text_member(object, "$id");
  if (id.empty() && draft_.has_plain_id()) id = text_member(object, "id");
  if (&object != &root_ && draft_.is_only_reference(object)) return base;
  if (!before_fragment(id).empty()) {
    effort_.spend(64 + 4 * (base->size() + id.size()));
    base = &named_.emplace(absolute_uri(*base, before_fragment(id)), &object).first->first;
  }
  for (const std::string& anchor : {fragment_of(id), std::string(text_member(object, "$anchor")),
                                    std::string(text_member(object, "$dynamicAnchor"))}) {
    if (anchor.empty()) continue;
    effort_.spend(32 + base->size() / 4);
    named_.emplace(sdk::concat(*base, '#', anchor), &object);
  }
  return base;
}

// Unknown keywords are searched too, as people keep definitions under any name. They come last, so an id in
// one never hides that of a real subschema.
void References::index_all() {
  Unknown unknown = {{&root_, &named_.emplace("", &root_).first->first}};
  for (size_t i = 0; i < unknown.size(); ++i) index(*unknown[i].first, unknown[i].second, unknown);
}

void References::index(const Json& json, const std::string* base, Unknown& unknown) {
  if (json.is_array()) {
    for (const Json& item : json) index(item, base, unknown);
  }
  if (!json.is_object()) return;
  effort_.spend(4 + json.size());
  base = identify(json, base);
  if (&json == &root_) root_base_ = base;
  for (const auto& [name, value] : as<Json::object_t>(json)) {
    if (is_reference(name)) bases_[&json] = base;
    if (!value.is_structured() || is_among(kValueKeywords, name)) continue;
    if (is_among(kSchemaKeywords, name)) {
      index(value, base, unknown);
    } else if (is_among(kNamedSchemaKeywords, name)) {
      for (const Json& member : value) index(member, base, unknown);
    } else {
      unknown.emplace_back(&value, base);
    }
  }
}

const sdk::Json& References::resolve(const Json& holder, std::string_view reference) {
  if (named_.empty()) index_all();
  const auto known = bases_.find(&holder);
  const std::string& base = *(known == bases_.end() ? root_base_ : known->second);
  effort_.spend(16 + base.size() / 4 + reference.size());
  const std::string document = absolute_uri(base, before_fragment(reference));
  if (!named_.contains(document)) {
    sdk::fail(sdk::Status::kBadArgument, "names '", shortened(reference),
              "', which is outside the schema; other documents are never fetched");
  }
  const Json* target = find(document, fragment_of(reference));
  // Generators give every subschema an id, and still mean the root by "#".
  if (target == nullptr && reference.starts_with('#')) target = find(*root_base_, fragment_of(reference));
  if (target == nullptr) {
    sdk::fail(sdk::Status::kMalformed, "names '", shortened(reference), "', which is not there");
  }
  return *target;
}

const sdk::Json* References::find(const std::string& document, const std::string& fragment) {
  if (!fragment.empty() && fragment[0] != '/') {
    const auto found = named_.find(sdk::concat(document, '#', fragment));
    return found == named_.end() ? nullptr : found->second;
  }
  const Json* target = named_.at(document);
  for (size_t slash = 0; slash < fragment.size() && target != nullptr;) {
    const size_t end = std::min(fragment.find('/', slash + 1), fragment.size());
    const std::string step = fragment.substr(slash + 1, end - slash - 1);
    target = step_into(*target, sdk::replace_all(sdk::replace_all(step, "~1", "/"), "~0", "~"));
    slash = end;
  }
  return target;
}

const sdk::Json* References::step_into(const Json& json, const std::string& name) {
  if (json.is_array()) {
    size_t index = json.size();
    const char* end = std::from_chars(name.data(), name.data() + name.size(), index).ptr;
    return end == name.data() + name.size() && index < json.size() ? &json[index] : nullptr;
  }
  if (!json.is_object()) return nullptr;
  // An ordered object would be searched from its start for every reference.
  const auto [index, is_new] = members_.try_emplace(&json);
  if (is_new) {
    for (const auto& member : json.get_ref<const Json::object_t&>())
      index->second[member.first] = &member.second;
  }
  const auto found = index->second.find(name);
  return found == index->second.end() ? nullptr : found->second;
}

}  // namespace aprhost::grammar
