// The values of JSON Schema's `format` that are enforced.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "libs/grammar/schema/numbers.hpp"

namespace aprhost::grammar {

// A string that matches `pattern` has the format, and one that does not match `widest()` lacks it. Those in
// between may be rare forms, such as a leap second or a quoted mailbox.
struct Format {
  const std::string& widest() const { return outline.empty() ? pattern : outline; }

  std::string_view name;
  std::string pattern;  // For strings. Empty if any will do.
  std::string outline;  // Empty if `pattern` leaves nothing out.
  uint64_t max_length = UINT64_MAX;
  NumberRange range;  // For numbers.
};

// Null if the subschema has none that is enforced. Lives as long as the program.
const Format* format_of(const nlohmann::ordered_json& subschema);

}  // namespace aprhost::grammar
