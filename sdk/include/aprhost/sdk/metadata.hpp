// Ordered, exactly typed metadata.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "aprhost/abi/container.h"

namespace aprhost::sdk {

// "u32", "string", ... for an APRH_VALUE_* type.
std::string_view value_type_name(uint32_t type);
// The size of a number or bool; zero for the other types.
uint32_t value_type_bytes(uint32_t type);

template <class Number>
constexpr uint32_t value_type_of() {
  static_assert(std::is_arithmetic_v<Number>);
  constexpr bool kSigned = std::is_signed_v<Number>;
  if (std::is_same_v<Number, bool>) return APRH_VALUE_BOOL;
  if (std::is_floating_point_v<Number>) return sizeof(Number) == 4 ? APRH_VALUE_F32 : APRH_VALUE_F64;
  if (sizeof(Number) == 1) return kSigned ? APRH_VALUE_I8 : APRH_VALUE_U8;
  if (sizeof(Number) == 2) return kSigned ? APRH_VALUE_I16 : APRH_VALUE_U16;
  if (sizeof(Number) == 4) return kSigned ? APRH_VALUE_I32 : APRH_VALUE_U32;
  return kSigned ? APRH_VALUE_I64 : APRH_VALUE_U64;
}

// An immutable value. Copies share the bytes.
class Value {
 public:
  // Borrows `value`, which `owner` keeps alive if it is given.
  explicit Value(const aprh_value& value, std::shared_ptr<const void> owner = nullptr)
      : value_(value), owner_(std::move(owner)) {}

  template <class Number>
  static Value of(Number number) {
    return copy({value_type_of<Number>(), 0, 1, &number}, sizeof number);
  }
  template <class Number>
  static Value of_numbers(const std::vector<Number>& numbers) {
    return copy({APRH_VALUE_ARRAY, value_type_of<Number>(), numbers.size(), numbers.data()},
                numbers.size() * sizeof(Number));
  }
  static Value of_text(std::string_view text);
  static Value of_texts(std::vector<std::string> texts);
  static Value of_arrays(std::vector<Value> arrays);

  const aprh_value& abi() const { return value_; }
  uint32_t type() const { return value_.type; }
  bool is_array() const { return value_.type == APRH_VALUE_ARRAY; }
  // "u32", "array of string"
  std::string type_name() const;

  // Each is empty if the value is of another kind. Integers of any width count, if they fit.
  std::optional<int64_t> integer() const;
  std::optional<double> number() const;
  std::optional<bool> flag() const;
  std::optional<std::string_view> text() const;
  std::optional<std::span<const aprh_str>> texts() const;

  // For an array.
  uint64_t size() const { return value_.count; }
  Value operator[](uint64_t index) const;

  // The same type and the same bits.
  bool operator==(const Value& other) const;

 private:
  static Value copy(aprh_value value, size_t byte_count);

  aprh_value value_;
  std::shared_ptr<const void> owner_;
};

class Metadata {
 public:
  struct Entry {
    std::string key;
    Value value;
  };

  // Borrows the values, which `owner` keeps alive if it is given.
  static Metadata from_abi(std::span<const aprh_entry> entries,
                           const std::shared_ptr<const void>& owner = {});
  // Points into this object, until it changes.
  std::vector<aprh_entry> to_abi() const;

  // Replaces the key's value in place, or adds it at the end.
  void set(std::string key, Value value);
  // Adds a key that is known to be new, in constant time.
  void append(std::string key, Value value);
  void erase(std::string_view key);
  const Value* find(std::string_view key) const;

  // Each is empty if the key is absent, and throws kMalformed if its value is of another kind.
  std::optional<int64_t> integer(std::string_view key) const;
  std::optional<double> number(std::string_view key) const;
  std::optional<bool> flag(std::string_view key) const;
  std::optional<std::string_view> text(std::string_view key) const;
  std::optional<std::span<const aprh_str>> texts(std::string_view key) const;
  std::optional<std::vector<int64_t>> integers(std::string_view key) const;
  std::optional<std::vector<double>> numbers(std::string_view key) const;

  size_t size() const { return entries_.size(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  std::vector<Entry> entries_;
};

}  // namespace aprhost::sdk
