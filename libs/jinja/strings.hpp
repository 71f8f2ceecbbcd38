// Python's operations on strings. Every byte of a result has the origin of the byte that it came from.
#pragma once

#include "libs/jinja/value.hpp"

namespace aprhost::jinja {

// Byte positions, or kNowhere.
size_t find(std::string_view text, std::string_view part, size_t from = 0);
size_t find_last(std::string_view text, std::string_view part);

enum class Side { kLeft, kRight, kBoth };
// `characters` is a string, or none for whitespace.
TextView strip(TextView text, const Value& characters, Side side);

// A negative count means no limit. `separator` is a string, or none for runs of whitespace.
Values split(TextView text, const Value& separator, int64_t count);
Values split_from_right(TextView text, const Value& separator, int64_t count);
Values split_lines(TextView text, bool keep_ends);
Value replace(TextView text, std::string_view old_part, TextView new_part, int64_t count);
Value join(const Values& strings, TextView separator);

enum class Case {
  kUpper,
  kLower,
  kCapitalized,
  kTitle,       // A word starts after any character that has no case.
  kJinjaTitle,  // A word starts after whitespace, a hyphen or an opening bracket.
};
Value change_case(TextView text, Case wanted);
// At least one character has a case, and all that do have this one.
bool is_all_lower(std::string_view text);
bool is_all_upper(std::string_view text);

// Fills up to `width` code points, with the share `left` (0 to 1) of the filling before the text.
Value pad(TextView text, int64_t width, TextView fill, double left);
Value center(TextView text, int64_t width, TextView fill);

// Markup, which is left as it is.
Value escape_html(const Value& string);

}  // namespace aprhost::jinja
