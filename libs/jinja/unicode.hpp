// Code points in UTF-8, and Python's classes of them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace aprhost::jinja {

// The code point at `position`, which is moved past it. A byte that is not UTF-8 reads as U+FFFD.
char32_t read_character(std::string_view text, size_t& position);
// The same for the code point that ends at `position`, which is moved to its start.
char32_t read_character_before(std::string_view text, size_t& position);
std::string utf8(char32_t character);

size_t character_count(std::string_view text);
// The byte at which a code point starts, or the size for the one past the end. A negative index counts from
// the end. Gives npos outside the text. Takes time in proportion to the index.
size_t character_position(std::string_view text, int64_t index);

bool is_space(char32_t character);
bool is_line_break(char32_t character);
bool is_printable(char32_t character);
bool is_letter(char32_t character);
bool is_decimal(char32_t character);
bool is_number(char32_t character);
bool is_upper(char32_t character);
bool is_lower(char32_t character);
bool is_cased(char32_t character);

// Full case mappings, which can be longer than one code point.
std::string to_upper(char32_t character);
std::string to_title(char32_t character);
// Of the code point at `position`. A sigma depends on its neighbours.
std::string to_lower(std::string_view text, size_t position);

}  // namespace aprhost::jinja
