#include "libs/jinja/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>

#include "libs/jinja/budget.hpp"

namespace aprhost::jinja {
namespace {

constexpr char32_t kSharpS = 0xDF;
constexpr char32_t kDottedCapitalI = 0x130;
constexpr char32_t kCapitalSigma = 0x3A3;
constexpr char32_t kFinalSigma = 0x3C2;

bool continues(char byte) { return (byte & 0xC0) == 0x80; }

bool in_categories(char32_t character, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(character);
  return category >= first && category <= last;
}

bool is_title(char32_t character) { return utf8proc_category(character) == UTF8PROC_CATEGORY_LT; }

// The letters that one such as U+FB01 stands for. Empty for a letter that maps to just one.
std::u32string expansion(char32_t character) {
  if (character < 0x80 || utf8proc_category(character) == UTF8PROC_CATEGORY_LU) return {};
  utf8proc_int32_t folded[4];
  int boundary = 0;
  const auto count = utf8proc_decompose_char(character, folded, 4, UTF8PROC_CASEFOLD, &boundary);
  return count > 1 ? std::u32string(folded, folded + count) : std::u32string();
}

bool is_case_ignorable(char32_t character) {
  const utf8proc_category_t category = utf8proc_category(character);
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
         category == UTF8PROC_CATEGORY_SK ||
         std::u32string_view(U"'.:\u00B7\u0387\u2018\u2019").find(character) != std::u32string_view::npos;
}

bool ends_word(std::string_view text, size_t begin, size_t end) {
  char32_t before = '.';
  while (begin > 0 && is_case_ignorable(before)) before = read_character_before(text, begin);
  char32_t after = '.';
  while (end < text.size() && is_case_ignorable(after)) after = read_character(text, end);
  return is_cased(before) && !is_cased(after);
}

}  // namespace

char32_t read_character(std::string_view text, size_t& position) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data()) + position;
  utf8proc_int32_t character = *bytes;
  const auto length = *bytes < 0x80 ? 1 : utf8proc_iterate(bytes, text.size() - position, &character);
  position += length < 0 ? 1 : length;
  return length < 0 ? 0xFFFD : character;
}

char32_t read_character_before(std::string_view text, size_t& position) {
  const std::string_view before = text.substr(0, position);
  do {
    --position;
  } while (position > 0 && continues(text[position]));
  size_t start = position;
  return read_character(before, start);
}

std::string utf8(char32_t character) {
  utf8proc_uint8_t bytes[4];
  return {reinterpret_cast<const char*>(bytes), static_cast<size_t>(utf8proc_encode_char(character, bytes))};
}

size_t character_count(std::string_view text) {
  Budget::spend_reading(text.size());
  return text.size() - std::count_if(text.begin(), text.end(), continues);
}

size_t character_position(std::string_view text, int64_t index) {
  const size_t start = index < 0 ? text.size() : 0;
  size_t position = start;
  for (; index < 0 && position > 0; ++index) read_character_before(text, position);
  for (; index > 0 && position < text.size(); --index) read_character(text, position);
  Budget::spend_steps((std::max(start, position) - std::min(start, position)) / 8);
  return index == 0 ? position : std::string_view::npos;
}

bool is_space(char32_t character) {
  if (character < 0x80) return (character >= 9 && character <= 13) || (character >= 28 && character <= 32);
  return character == 0x85 || in_categories(character, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_line_break(char32_t character) {
  return (character >= 10 && character <= 13) || (character >= 28 && character <= 30) || character == 0x85 ||
         character == 0x2028 || character == 0x2029;
}

bool is_printable(char32_t character) {
  return character == ' ' || in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool is_letter(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_decimal(char32_t character) { return utf8proc_category(character) == UTF8PROC_CATEGORY_ND; }

bool is_number(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_upper(char32_t character) {
  return utf8proc_category(character) == UTF8PROC_CATEGORY_LU || utf8proc_isupper(character) != 0;
}

bool is_lower(char32_t character) {
  return utf8proc_category(character) == UTF8PROC_CATEGORY_LL || utf8proc_islower(character) != 0;
}

bool is_cased(char32_t character) {
  return is_lower(character) || is_upper(character) || is_title(character);
}

std::string to_upper(char32_t character) {
  std::string out;
  for (const char32_t part : expansion(character)) out += utf8(utf8proc_toupper(part));
  return out.empty() ? utf8(utf8proc_toupper(character)) : out;
}

std::string to_title(char32_t character) {
  const char32_t simple = utf8proc_totitle(character);
  const std::u32string parts = expansion(character);
  if (parts.empty() || is_title(character) || (simple != character && character != kSharpS)) {
    return utf8(simple);
  }
  std::string out;
  bool started = false;
  for (const char32_t part : parts) {
    // An iota here stands for the one that is written below its letter.
    out += utf8(!started ? utf8proc_totitle(part) : part == 0x3B9 ? 0x345 : part);
    started = started || is_cased(part);
  }
  return out;
}

std::string to_lower(std::string_view text, size_t position) {
  size_t end = position;
  const char32_t character = read_character(text, end);
  if (character == kDottedCapitalI) return "i\u0307";
  if (character == kCapitalSigma && ends_word(text, position, end)) return utf8(kFinalSigma);
  return utf8(utf8proc_tolower(character));
}

}  // namespace aprhost::jinja
