#include "libs/grammar/schema/references.hpp"

#include <charconv>
#include <filesystem>

#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/pieces.hpp"
#include "aprhost/sdk/utf8.hpp"

namespace aprhost::grammar {
namespace {

std::string_view text_member(const sdk::Json& object, const char* name) {
  const auto found = object.find(name);
  if (found == object.end() || !found->is_string()) return {};
  return found->get_ref<const std::string&>();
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

std::string brief(std::string_view text) {
  if (text.size() <= 100) return std::string(text);
  return sdk::concat(text.substr(0, sdk::valid_utf8_bytes(text.substr(0, 100))), "...");
}

int declared_draft(const sdk::Json& root) {
  const std::string_view uri = text_member(root, "$schema");
  for (const int draft : {3, 4, 6, 7, 2019, 2020}) {
    const std::string name = sdk::concat("json-schema.org/draft", draft < 10 ? "-0" : "/", draft);
    if (uri.find(name) != std::string_view::npos) return draft;
  }
  return 0;
}

References::References(const Json& root, Effort& effort)
    : root_(root), effort_(effort), draft_(declared_draft(root)) {}

// Gives the base URI within the object.
const std::string* References::identify(const Json& object, const std::string* base) {
  std::string_view id = text_member(object, "$id");
  if (id.empty() && draft_ <= 4) id = text_member(object, "id");
  // Up to draft 7, nothing counts beside a reference.
  if (draft_ != 0 && draft_ <= 7 && &object != &root_ && object.contains("$ref")) return base;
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

// Unknown keywords are searched too, as people keep definitions under any name.
void References::index(const Json& json, const std::string* base) {
  if (json.is_array()) {
    for (const Json& item : json) index(item, base);
  }
  if (!json.is_object()) return;
  effort_.spend(4 + json.size());
  base = identify(json, base);
  if (&json == &root_) root_base_ = base;
  for (const auto& [name, value] : json.get_ref<const Json::object_t&>()) {
    if (name == "$ref" || name == "$dynamicRef" || name == "$recursiveRef") bases_[&json] = base;
    if (name == "enum" || name == "const" || name == "default" || name == "examples") continue;
    if (name != "properties" && name != "definitions" && name != "$defs") {
      index(value, base);
    } else if (value.is_object()) {
      for (const Json& member : value) index(member, base);
    }
  }
}

const sdk::Json& References::resolve(const Json& holder, std::string_view reference) {
  if (named_.empty()) index(root_, &named_.emplace("", &root_).first->first);
  const auto known = bases_.find(&holder);
  const std::string& base = *(known == bases_.end() ? root_base_ : known->second);
  effort_.spend(16 + base.size() / 4 + reference.size());
  const std::string document = absolute_uri(base, before_fragment(reference));
  if (!named_.contains(document)) {
    sdk::fail(sdk::Status::kBadArgument, "names '", brief(reference),
              "', which is outside the schema; other documents are never fetched");
  }
  const Json* target = find(document, fragment_of(reference));
  // Generators give every subschema an id, and still mean the root by "#".
  if (target == nullptr && reference.starts_with('#')) target = find(*root_base_, fragment_of(reference));
  if (target == nullptr) {
    sdk::fail(sdk::Status::kMalformed, "names '", brief(reference), "', which is not there");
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
