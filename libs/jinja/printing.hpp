// Python's str, repr and json.dumps. Strings keep their origin, also where they are escaped; punctuation and
// numbers are the template's.
#pragma once

#include "libs/jinja/value.hpp"

namespace aprhost::jinja {

// Both throw for values that Python prints with their address.
Value str(const Value& value);
Value repr(const Value& value);

struct JsonStyle {
  bool ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;  // Without one, all is on one line.
  Text item_separator;
  Text key_separator;
};

Value to_json(const Value& value, const JsonStyle& style);

}  // namespace aprhost::jinja
