#include "libs/grammar/schema/keywords.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "aprhost/sdk/pieces.hpp"
#include "aprhost/sdk/text.hpp"
#include "aprhost/sdk/utf8.hpp"
#include "libs/grammar/schema/formats.hpp"

namespace aprhost::grammar {
namespace {

using sdk::Json;
using sdk::Status;

Types named_type(const Json& value) {
  constexpr std::pair<std::string_view, Types> kTypeNames[] = {
      {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kNumber},
      {"string", kString}, {"array", kArray},     {"object", kObject}};
  for (const auto& [name, type] : kTypeNames) {
    if (name == as<std::string>(value)) return type;
  }
  sdk::fail(Status::kMalformed, "names the unknown type '", shortened(as<std::string>(value)), "'");
}

}  // namespace

Draft::Draft(const Json& root) {
  const auto* uri = keyword_of(root, "$schema").get_ptr<const std::string*>();
  if (uri == nullptr) return;
  for (const int number : {3, 4, 6, 7, 2019, 2020}) {
    if (uri->find(sdk::concat("json-schema.org/draft", number < 10 ? "-0" : "/", number)) !=
        std::string::npos)
      number_ = number;
  }
}

void Draft::require_supported() const {
  if (number_ == 3) sdk::fail(Status::kBadArgument, "draft 3 is not supported, only draft 4 and later");
}

bool Draft::is_only_reference(const Json& subschema) const {
  return number_ != 0 && number_ <= 7 && subschema.contains("$ref");
}

std::span<const Json::object_t::value_type> Draft::keywords(const Json& subschema) const {
  const Json::object_t& all = as<Json::object_t>(subschema);
  if (is_only_reference(subschema)) return {&*all.find("$ref"), 1};
  return {all.data(), all.size()};
}

const Json& keyword_of(const Json& subschema, std::string_view keyword) {
  static const Json absent;
  const auto found = subschema.find(keyword);
  return found == subschema.end() ? absent : *found;
}

bool is_number(const Json& value) { return value.is_number() || value.is_binary(); }

std::string number_text(const Json& number) {
  return number.is_binary() ? std::string(number.get_binary().begin(), number.get_binary().end())
                            : number.dump();
}

Decimal decimal_of(const Json& value) {
  if (!is_number(value)) sdk::fail(Status::kMalformed, "must be a number, not ", value.type_name());
  return value.is_number_float() ? Decimal(value.get<double>()) : Decimal(number_text(value));
}

long double number_of(const Json& value) {
  if (value.is_number_unsigned()) return value.get<uint64_t>();
  if (value.is_number_integer()) return value.get<int64_t>();
  if (value.is_number_float()) return value.get<double>();
  return std::clamp<long double>(decimal_of(value).rounded(), -DBL_MAX, DBL_MAX);
}

Types type_of(const Json& value) {
  if (is_number(value)) return std::floor(number_of(value)) == number_of(value) ? kInteger : kFraction;
  if (value.is_string()) return kString;
  if (value.is_boolean()) return kBoolean;
  if (value.is_array()) return kArray;
  return value.is_object() ? kObject : kNull;
}

uint64_t as_count(const Json& value) {
  if (type_of(value) != kInteger || number_of(value) < 0)
    sdk::fail(Status::kMalformed, "must be a whole number that is not negative");
  return static_cast<uint64_t>(std::min<long double>(number_of(value), UINT64_MAX));
}

Decimal as_divisor(const Json& value) {
  Decimal divisor = decimal_of(value);
  if (divisor <= Decimal()) sdk::fail(Status::kMalformed, "must be above zero");
  return divisor;
}

Types as_types(const Json& value) {
  if (!value.is_array()) return named_type(value);
  Types types = 0;
  for (const Json& name : value) types |= named_type(name);
  return types;
}

const Json& as_branches(const Json& value) {
  if (as<Json::array_t>(value).empty()) sdk::fail(Status::kMalformed, "must not be empty");
  return value;
}

std::vector<const Json*> listed_values(const Json& subschema, Patterns& patterns) {
  std::vector<const Json*> values;
  for (const Json& value : as<Json::array_t>(keyword_of(subschema, "enum"))) values.push_back(&value);
  const Format* format = format_of(subschema);
  if (format == nullptr || format->pattern.empty()) return values;
  const Automaton& possible = patterns.own(format->widest());
  std::vector<const Json*> fitting = values;
  std::erase_if(fitting, [&](const Json* value) {
    return value->is_string() && !possible.matches(as<std::string>(*value));
  });
  return std::ranges::any_of(fitting, &Json::is_string) ? fitting : values;
}

std::optional<BoundKind> bound_kind(const Json& subschema, std::string_view keyword) {
  const auto is_flagged = [&](std::string_view flag) { return keyword_of(subschema, flag) == true; };
  if (keyword == "minimum") return BoundKind{"minimum", false, is_flagged("exclusiveMinimum")};
  if (keyword == "maximum") return BoundKind{"maximum", true, is_flagged("exclusiveMaximum")};
  for (const BoundKind kind :
       {BoundKind{"exclusiveMinimum", false, true}, {"exclusiveMaximum", true, true}}) {
    if (keyword == kind.keyword && !keyword_of(subschema, keyword).is_boolean()) return kind;
  }
  return std::nullopt;
}

bool lists_first_items(const Json& subschema, std::string_view keyword) {
  if (keyword == "prefixItems") return true;
  if (keyword != "items" || !keyword_of(subschema, "items").is_array()) return false;
  if (subschema.contains("prefixItems")) sdk::fail(Status::kMalformed, "lists the first items a second time");
  return true;
}

bool describes_other_items(const Json& subschema, std::string_view keyword) {
  if (keyword != "items" && keyword != "additionalItems") return false;
  return keyword_of(subschema, "items").is_array() == (keyword == "additionalItems");
}

bool lists_dependencies(std::string_view keyword) {
  return keyword == "dependencies" || keyword == "dependentRequired" || keyword == "dependentSchemas";
}

bool is_reference(std::string_view keyword) {
  return keyword == "$ref" || keyword == "$dynamicRef" || keyword == "$recursiveRef";
}

size_t length_of(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

std::string shortened(std::string_view text) {
  if (text.size() <= 100) return sdk::printable(text);
  return sdk::printable(text.substr(0, sdk::valid_utf8_bytes(text.substr(0, 100)))) + "...";
}

std::string pointer_step(std::string_view name) {
  return "/" + sdk::replace_all(sdk::replace_all(shortened(name), "~", "~0"), "/", "~1");
}

}  // namespace aprhost::grammar
