#include "libs/openai/fields.hpp"

#include <cmath>

#include "aprhost/sdk/json.hpp"

namespace aprhost::openai {
namespace {

std::string describe(const Json& value) {
  return value.is_number() || value.is_boolean() ? value.dump() : sdk::concat("a JSON ", value.type_name());
}

// Some clients write 100 as 100.0.
std::optional<int64_t> whole_number(const Json& value) {
  if (value.is_number_unsigned() && value.get<uint64_t>() > uint64_t{INT64_MAX}) return std::nullopt;
  if (value.is_number_integer()) return value.get<int64_t>();
  if (!value.is_number_float()) return std::nullopt;
  const auto real = value.get<double>();
  if (real != std::trunc(real) || std::abs(real) > 0x1p53) return std::nullopt;
  return static_cast<int64_t>(real);
}

}  // namespace

Fields::Fields(const Json& object, std::string_view name)
    : object_(object), prefix_(name.empty() ? "" : sdk::concat(name, '.')) {
  if (object.is_object()) return;
  if (name.empty())
    sdk::fail(sdk::Status::kMalformed, "a request must be a JSON object, not ", describe(object));
  refuse_field(name, "must be an object, not ", describe(object));
}

const Json* Fields::find(std::string_view name) {
  read_.emplace(name);
  const auto found = object_.find(std::string(name));
  return found == object_.end() || found->is_null() ? nullptr : &*found;
}

const Json& Fields::require(std::string_view name) {
  const Json* value = find(name);
  if (value == nullptr) refuse_field(full_name(name), "is missing");
  return *value;
}

std::optional<bool> Fields::flag(std::string_view name) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_boolean()) refuse_field(full_name(name), "must be true or false, not ", describe(*value));
  return value->get<bool>();
}

std::optional<std::string> Fields::text(std::string_view name) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string()) refuse_field(full_name(name), "must be a string, not ", describe(*value));
  return value->get<std::string>();
}

std::optional<double> Fields::number(std::string_view name, double least, double most) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number() || value->get<double>() < least || value->get<double>() > most) {
    refuse_field(full_name(name), "must be a number from ", least, " to ", most, ", not ", describe(*value));
  }
  return value->get<double>();
}

std::optional<int64_t> Fields::integer(std::string_view name, int64_t least, int64_t most) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  const std::optional<int64_t> whole = whole_number(*value);
  if (!whole || *whole < least || *whole > most) {
    refuse_field(full_name(name), "must be a whole number from ", least, " to ", most, ", not ",
                 describe(*value));
  }
  return whole;
}

void Fields::allow(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) read_.emplace(name);
}

void Fields::allow_only(std::string_view name, std::string_view value) {
  if (const Json* given = find(name); given != nullptr && *given != sdk::parse_json(value)) {
    refuse_field(full_name(name), "is not supported, except as ", value);
  }
}

void Fields::refuse_the_rest() const {
  for (const auto& [name, value] : object_.get_ref<const Json::object_t&>()) {
    if (!value.is_null() && !read_.contains(name)) refuse_field(full_name(name), "is not supported");
  }
}

std::vector<int32_t> read_tokens(const Json& ids, std::string_view name, uint32_t id_count) {
  if (!ids.is_array()) refuse_field(name, "must be an array of token ids, not ", describe(ids));
  std::vector<int32_t> tokens;
  for (const Json& id : ids) {
    const std::optional<int64_t> token = whole_number(id);
    if (!token || *token < 0 || *token >= id_count) {
      refuse_field(name, "must hold token ids from 0 to ", id_count - 1, ", not ", describe(id));
    }
    tokens.push_back(static_cast<int32_t>(*token));
  }
  return tokens;
}

}  // namespace aprhost::openai
