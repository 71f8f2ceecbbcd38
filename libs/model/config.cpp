#include "libs/model/config.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/python_json.hpp"
#include "libs/model/keys.hpp"

namespace aprhost::model {
namespace {

using sdk::fail;
using sdk::Json;
using sdk::Status;
using Test = bool (Json::*)() const noexcept;

constexpr size_t kQuotedBytes = 80;

[[noreturn]] void refuse_kind(std::string_view key, const Json& value, std::string_view expected) {
  fail(Status::kMalformed, "'", key, "' is ", value.dump().substr(0, kQuotedBytes), "; expected ", expected);
}

Json* find(Json& object, std::string_view key, Test is_right, std::string_view expected) {
  const auto member = object.find(std::string(key));
  if (member == object.end() || member->is_null()) return nullptr;
  if (!((*member).*is_right)()) refuse_kind(key, *member, expected);
  return &*member;
}

template <class Type>
std::optional<Type> get(Json& object, std::string_view key, Test is_right, std::string_view expected) {
  const Json* value = find(object, key, is_right, expected);
  return value != nullptr ? std::optional(value->get<Type>()) : std::nullopt;
}

template <class Type>
std::vector<Type> get_list(Json& object, std::string_view key, Test is_right, std::string_view expected) {
  const Json* list = find(object, key, &Json::is_array, expected);
  if (list == nullptr) return {};
  if (!std::all_of(list->begin(), list->end(), std::mem_fn(is_right))) refuse_kind(key, *list, expected);
  return list->get<std::vector<Type>>();
}

// Python writes 32768.0 for a count that came from a product.
uint32_t to_size(std::string_view key, const Json& value, uint32_t least) {
  const auto real = value.get<double>();
  if (real != std::floor(real) || std::abs(real) > 0x1p62) refuse_kind(key, value, "an integer");
  return checked_size(key, static_cast<int64_t>(real), least);
}

// 1e-05 and not 9.999999747e-06, where both give the same float.
double shortest(float value) {
  char digits[32];
  double wide = value;
  std::from_chars(digits, std::to_chars(digits, std::end(digits), value).ptr, wide);
  return static_cast<float>(wide) == value ? wide : value;
}

}  // namespace

Config::Config()
    : object_(std::make_shared<Json>(Json::object())),
      read_(std::make_shared<std::set<std::string, std::less<>>>()) {}

Config Config::parse(std::string_view text) {
  Config config;
  *config.object_ = sdk::parse_python_json(text);
  if (!config.object_->is_object()) fail(Status::kMalformed, "expected a JSON object");
  return config;
}

Config Config::of(const sdk::Container& container) {
  const sdk::Asset* asset = container.find_asset(kConfigName);
  return asset != nullptr ? parse(asset->content) : Config();
}

Json& Config::reading(std::string_view key) const {
  read_->emplace(key);
  return *object_;
}

std::optional<uint32_t> Config::size(std::string_view key, uint32_t least) const {
  const Json* value = find(reading(key), key, &Json::is_number, "an integer");
  return value != nullptr ? std::optional(to_size(key, *value, least)) : std::nullopt;
}

std::optional<double> Config::number(std::string_view key) const {
  return get<double>(reading(key), key, &Json::is_number, "a number");
}

std::optional<bool> Config::flag(std::string_view key) const {
  return get<bool>(reading(key), key, &Json::is_boolean, "true or false");
}

std::optional<std::string> Config::text(std::string_view key) const {
  return get<std::string>(reading(key), key, &Json::is_string, "a string");
}

std::optional<Config> Config::child(std::string_view key) const {
  Json* object = find(reading(key), key, &Json::is_object, "an object");
  if (object == nullptr) return std::nullopt;
  Config child = *this;
  child.object_ = {object_, object};
  return child;
}

std::vector<double> Config::numbers(std::string_view key) const {
  return get_list<double>(reading(key), key, &Json::is_number, "a list of numbers");
}

std::vector<uint32_t> Config::sizes(std::string_view key) const {
  std::vector<uint32_t> sizes;
  for (const double value : numbers(key)) sizes.push_back(to_size(key, value, 0));
  return sizes;
}

std::vector<std::string> Config::texts(std::string_view key) const {
  return get_list<std::string>(reading(key), key, &Json::is_string, "a list of strings");
}

bool Config::has(std::string_view key) const { return reading(key).contains(std::string(key)); }

bool Config::agrees(std::string_view key, const Config& other) const {
  // The order of an object's keys does not count.
  return Json::diff(object_->at(std::string(key)), other.object_->at(std::string(key))).empty();
}

void Config::require(std::string_view key) const {
  if (!has(key)) refuse_missing(key);
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> keys;
  keys.reserve(object_->size());
  for (const auto& item : object_->items()) keys.push_back(item.key());
  return keys;
}

std::string Config::json(std::string_view key) const {
  return has(key) ? object_->at(std::string(key)).dump() : "null";
}

void Config::refuse(std::string_view key) const {
  fail(Status::kCannotLoad, key, " = ", json(key).substr(0, kQuotedBytes), " is not supported");
}

void Config::set(std::string_view key, uint32_t value) { (*object_)[std::string(key)] = value; }
void Config::set(std::string_view key, double value) { (*object_)[std::string(key)] = value; }
void Config::set(std::string_view key, float value) { set(key, shortest(value)); }
void Config::set(std::string_view key, bool value) { (*object_)[std::string(key)] = value; }

void Config::set(std::string_view key, const std::vector<float>& values) {
  Json& list = (*object_)[std::string(key)] = Json::array();
  for (const float value : values) list.push_back(shortest(value));
}

void Config::set(std::string_view key, const std::vector<std::string>& values) {
  (*object_)[std::string(key)] = values;
}

void Config::set(std::string_view key, const Config& child) { (*object_)[std::string(key)] = *child.object_; }

void Config::copy(std::string_view key, const Config& source) {
  (*object_)[std::string(key)] = source.object_->at(std::string(key));
}

void Config::set_text(std::string_view key, std::string_view value) { (*object_)[std::string(key)] = value; }
void Config::set_null(std::string_view key) { (*object_)[std::string(key)] = nullptr; }

void Config::set_class(std::string_view model_type, std::string_view class_name) {
  set("architectures", std::vector{std::string(class_name)});
  set_text("model_type", model_type);
}

sdk::Asset Config::to_asset() const { return sdk::Asset::owned(kConfigName, object_->dump(2) + '\n'); }

void Config::store(sdk::Container& container) const {
  const auto asset = std::ranges::find(container.assets, kConfigName, &sdk::Asset::name);
  (asset != container.assets.end() ? *asset : container.assets.emplace_back()) = to_asset();
}

}  // namespace aprhost::model
