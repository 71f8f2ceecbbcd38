// The values of JSON Schema's `format` that are enforced.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "libs/grammar/schema/numbers.hpp"

namespace aprhost::grammar {

// All that passes is of the format. Its rare forms, such as a leap second or a quoted mailbox, do not pass.
struct Format {
  std::string_view name;
  std::string pattern;  // For strings. Empty if any will do.
  uint64_t max_length = UINT64_MAX;
  NumberRange range;  // For numbers.
};

// Null if it is not enforced. Lives as long as the program.
const Format* find_format(std::string_view name);

}  // namespace aprhost::grammar
