// A JSON value in the form in which it is checked.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "libs/grammar/schema/decimal.hpp"

namespace aprhost::grammar::validation {

struct Instance {
  enum class Kind : uint8_t { kNull, kBoolean, kNumber, kString, kArray, kObject };

  // The same for values that JSON Schema calls equal, such as 1 and 1.0, or objects in another order.
  std::string canonical() const;

  Kind kind = Kind::kNull;
  bool has_only_digits = false;  // A number without a point or an exponent.
  uint32_t position = 0;         // How many values begin before it.
  Decimal number;
  std::string text;                // Of a string. "true" or "false" for a boolean.
  std::vector<Instance> children;  // The items, or the members' values.
  std::vector<Instance> names;     // Of the members.
};

// How a number with a point or an exponent is read.
enum class Fractions : uint8_t { kExact, kAsDoubles };

struct Document {
  Instance root;
  bool has_long_fraction = false;  // A double does not hold one of its numbers.
};

// Throws kMalformed, also for a repeated key, since readers differ in which of its values they take.
Document read_document(std::string_view text, Fractions fractions);

// A constant of a schema.
Instance instance_of(const nlohmann::ordered_json& json);

}  // namespace aprhost::grammar::validation
