#include "aprhost/sdk/metadata.hpp"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <functional>
#include <limits>

#include "aprhost/sdk/boundary.hpp"

namespace aprhost::sdk {
namespace {

struct ValueType {
  std::string_view name;
  uint32_t bytes;
};

// In the order of the APRH_VALUE_* constants.
constexpr ValueType kValueTypes[] = {{"u8", 1},  {"i8", 1},  {"u16", 2},  {"i16", 2},    {"u32", 4},
                                     {"i32", 4}, {"f32", 4}, {"bool", 1}, {"string", 0}, {"array", 0},
                                     {"u64", 8}, {"i64", 8}, {"f64", 8}};

const ValueType& value_type(uint32_t type) {
  if (type >= std::size(kValueTypes)) fail(Status::kMalformed, "unknown metadata value type ", type);
  return kValueTypes[type];
}

template <class Number>
Number load(const void* data) {
  Number number;
  std::memcpy(&number, data, sizeof number);
  return number;
}

// An array that owns its elements and the ABI's views of them.
template <class Element, class View>
Value owning_array(uint32_t element_type, std::vector<Element> elements, View (*view_of)(const Element&)) {
  const auto owner = std::make_shared<std::pair<std::vector<Element>, std::vector<View>>>();
  owner->first = std::move(elements);
  owner->second.reserve(owner->first.size());
  for (const Element& element : owner->first) owner->second.push_back(view_of(element));
  return Value({APRH_VALUE_ARRAY, element_type, owner->second.size(), owner->second.data()}, owner);
}

template <class Number>
std::optional<std::vector<Number>> elements(const Value& array, std::optional<Number> (Value::*get)() const) {
  if (!array.is_array()) return std::nullopt;
  const Value borrowed(array.abi());  // Its elements do not touch the owner's count.
  std::vector<Number> numbers;
  numbers.reserve(array.size());
  for (uint64_t i = 0; i < array.size(); ++i) {
    const std::optional<Number> number = (borrowed[i].*get)();
    if (!number) return std::nullopt;
    numbers.push_back(*number);
  }
  return numbers;
}

template <class Get>
auto typed(const Metadata& metadata, std::string_view key, std::string_view expected, Get get)
    -> std::invoke_result_t<Get, const Value&> {
  const Value* value = metadata.find(key);
  if (value == nullptr) return std::nullopt;
  auto result = std::invoke(get, *value);
  if (!result) {
    fail(Status::kMalformed, "metadata key '", key, "' has type ", value->type_name(), "; expected ",
         expected);
  }
  return result;
}

}  // namespace

std::string_view value_type_name(uint32_t type) { return value_type(type).name; }
uint32_t value_type_bytes(uint32_t type) { return value_type(type).bytes; }

Value Value::copy(aprh_value value, size_t byte_count) {
  const auto* bytes = static_cast<const char*>(value.data);
  const auto owner = std::make_shared<std::string>(bytes, bytes + byte_count);
  value.data = owner->data();
  return Value(value, owner);
}

Value Value::of_text(std::string_view text) {
  return copy({APRH_VALUE_STRING, 0, text.size(), text.data()}, text.size());
}

Value Value::of_texts(std::vector<std::string> texts) {
  return owning_array(
      APRH_VALUE_STRING, std::move(texts), +[](const std::string& text) { return to_abi(text); });
}

Value Value::of_arrays(std::vector<Value> arrays) {
  return owning_array(
      APRH_VALUE_ARRAY, std::move(arrays), +[](const Value& array) { return array.abi(); });
}

std::string Value::type_name() const {
  return is_array() ? concat("array of ", value_type_name(value_.element_type))
                    : std::string(value_type_name(type()));
}

std::optional<int64_t> Value::integer() const {
  switch (type()) {
    case APRH_VALUE_U8: return load<uint8_t>(value_.data);
    case APRH_VALUE_I8: return load<int8_t>(value_.data);
    case APRH_VALUE_U16: return load<uint16_t>(value_.data);
    case APRH_VALUE_I16: return load<int16_t>(value_.data);
    case APRH_VALUE_U32: return load<uint32_t>(value_.data);
    case APRH_VALUE_I32: return load<int32_t>(value_.data);
    case APRH_VALUE_U64:
      if (load<uint64_t>(value_.data) > std::numeric_limits<int64_t>::max()) return std::nullopt;
      [[fallthrough]];
    case APRH_VALUE_I64: return load<int64_t>(value_.data);
    default: return std::nullopt;
  }
}

std::optional<double> Value::number() const {
  if (type() == APRH_VALUE_F32) return load<float>(value_.data);
  if (type() == APRH_VALUE_F64) return load<double>(value_.data);
  return integer();
}

std::optional<bool> Value::flag() const {
  if (type() != APRH_VALUE_BOOL) return std::nullopt;
  return load<uint8_t>(value_.data) != 0;
}

std::optional<std::string_view> Value::text() const {
  if (type() != APRH_VALUE_STRING) return std::nullopt;
  return std::string_view(static_cast<const char*>(value_.data), value_.count);
}

std::optional<std::span<const aprh_str>> Value::texts() const {
  if (!is_array() || (value_.element_type != APRH_VALUE_STRING && size() != 0)) return std::nullopt;
  return std::span(static_cast<const aprh_str*>(value_.data), value_.count);
}

Value Value::operator[](uint64_t index) const {
  assert(is_array() && index < size());
  const uint32_t element_type = value_.element_type;
  if (element_type == APRH_VALUE_ARRAY)
    return Value(static_cast<const aprh_value*>(value_.data)[index], owner_);
  if (element_type == APRH_VALUE_STRING) {
    const aprh_str text = static_cast<const aprh_str*>(value_.data)[index];
    return Value({APRH_VALUE_STRING, 0, text.size, text.data}, owner_);
  }
  const auto* bytes = static_cast<const std::byte*>(value_.data) + index * value_type_bytes(element_type);
  return Value({element_type, 0, 1, bytes}, owner_);
}

bool Value::operator==(const Value& other) const {
  const aprh_value& theirs = other.value_;
  if (type() != theirs.type || value_.element_type != theirs.element_type || size() != theirs.count)
    return false;
  if (type() == APRH_VALUE_STRING) return text() == other.text();
  if (const uint32_t bytes = value_type_bytes(is_array() ? value_.element_type : type())) {
    return size() == 0 || std::memcmp(value_.data, theirs.data, bytes * size()) == 0;
  }
  for (uint64_t i = 0; i < size(); ++i) {
    if ((*this)[i] != other[i]) return false;
  }
  return true;
}

Metadata Metadata::from_abi(std::span<const aprh_entry> entries, const std::shared_ptr<const void>& owner) {
  Metadata metadata;
  for (const aprh_entry& entry : entries)
    metadata.append(std::string(view(entry.key)), Value(entry.value, owner));
  return metadata;
}

std::vector<aprh_entry> Metadata::to_abi() const {
  std::vector<aprh_entry> entries;
  entries.reserve(size());
  for (const Entry& entry : entries_) entries.push_back({sdk::to_abi(entry.key), entry.value.abi()});
  return entries;
}

void Metadata::set(std::string key, Value value) {
  const auto entry = std::ranges::find(entries_, key, &Entry::key);
  if (entry == entries_.end()) return append(std::move(key), std::move(value));
  entry->value = std::move(value);
}

void Metadata::append(std::string key, Value value) {
  entries_.push_back({std::move(key), std::move(value)});
}

void Metadata::erase(std::string_view key) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.key == key; });
}

const Value* Metadata::find(std::string_view key) const {
  const auto entry = std::ranges::find(entries_, key, &Entry::key);
  return entry == entries_.end() ? nullptr : &entry->value;
}

std::optional<int64_t> Metadata::integer(std::string_view key) const {
  return typed(*this, key, "an integer", &Value::integer);
}
std::optional<double> Metadata::number(std::string_view key) const {
  return typed(*this, key, "a number", &Value::number);
}
std::optional<bool> Metadata::flag(std::string_view key) const {
  return typed(*this, key, "a bool", &Value::flag);
}
std::optional<std::string_view> Metadata::text(std::string_view key) const {
  return typed(*this, key, "a string", &Value::text);
}
std::optional<std::span<const aprh_str>> Metadata::texts(std::string_view key) const {
  return typed(*this, key, "an array of strings", &Value::texts);
}
std::optional<std::vector<int64_t>> Metadata::integers(std::string_view key) const {
  return typed(*this, key, "an array of integers",
               [](const Value& v) { return elements(v, &Value::integer); });
}
std::optional<std::vector<double>> Metadata::numbers(std::string_view key) const {
  return typed(*this, key, "an array of numbers", [](const Value& v) { return elements(v, &Value::number); });
}

}  // namespace aprhost::sdk
