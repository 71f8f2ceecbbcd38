// The methods of Python's str.
#include <algorithm>

#include "libs/jinja/access.hpp"
#include "libs/jinja/builtin.hpp"
#include "libs/jinja/formatting.hpp"
#include "libs/jinja/strings.hpp"
#include "libs/jinja/unicode.hpp"

namespace aprhost::jinja {
namespace {

using Self = const Value&;
using With = const Arguments&;

// The part of a string that the arguments `start` and `end` leave to be searched.
struct Window {
  std::string_view before;
  std::string_view text;
};

std::optional<Window> window_of(Self self, With a) {
  const std::string_view text = self.bytes();
  const auto bound = [&](const Value& index, size_t otherwise) {
    if (index.is(Kind::kNone)) return otherwise;
    const size_t position = character_position(text, index.integer());
    return position == kNowhere && index.integer() < 0 ? 0 : position;
  };
  const size_t begin = bound(a[1], 0);
  const size_t end = std::min(bound(a[2], text.size()), text.size());
  if (begin > end) return std::nullopt;
  return Window{text.substr(0, begin), text.substr(begin, end - begin)};
}

template <Side kSide>
Value has_affix(Self self, With a) {
  const std::optional<Window> window = window_of(self, a);
  for (const Value& affix : a[0].is(Kind::kTuple) ? a[0].items() : Values{a[0]}) {
    const std::string_view part = affix.bytes();
    Budget::spend_reading(part.size());
    if (window && (kSide == Side::kLeft ? window->text.starts_with(part) : window->text.ends_with(part))) {
      return Value::of_boolean(true);
    }
  }
  return Value::of_boolean(false);
}

template <Side kSide>
Value remove_affix(Self self, With a) {
  const TextView text = self.text();
  const std::string_view part = a[0].bytes();
  Budget::spend_reading(part.size());
  if (kSide == Side::kLeft)
    return Value::of_text(text.from(text.bytes().starts_with(part) ? part.size() : 0));
  return Value::of_text(text.between(0, text.size() - (text.bytes().ends_with(part) ? part.size() : 0)));
}

template <Side kSide, bool kRequired>
Value search(Self self, With a) {
  const std::string_view part = a[0].bytes();
  if (const std::optional<Window> window = window_of(self, a)) {
    const size_t match = kSide == Side::kLeft ? find(window->text, part) : find_last(window->text, part);
    if (match != kNowhere) {
      return Value::of_unsigned(character_count(self.bytes().substr(0, window->before.size() + match)));
    }
  }
  if (kRequired) fault("the substring was not found");
  return Value::of_integer(-1);
}

Value occurrences(Self self, With a) {
  const std::string_view part = a[0].bytes();
  const std::optional<Window> window = window_of(self, a);
  if (!window) return Value::of_integer(0);
  if (part.empty()) return Value::of_unsigned(character_count(window->text) + 1);
  int64_t total = 0;
  for (size_t at = find(window->text, part); at != kNowhere;
       at = find(window->text, part, at + part.size())) {
    ++total;
  }
  return Value::of_integer(total);
}

template <Side kSide>
Value partition(Self self, With a) {
  const TextView text = self.text();
  const std::string_view mark = a[0].bytes();
  if (mark.empty()) fault("the separator is empty");
  const size_t match = kSide == Side::kLeft ? find(text.bytes(), mark) : find_last(text.bytes(), mark);
  const size_t begin = match != kNowhere ? match : kSide == Side::kLeft ? text.size() : 0;
  const size_t end = match != kNowhere ? match + mark.size() : begin;
  return Value::of_items({Value::of_text(text.between(0, begin)), Value::of_text(text.between(begin, end)),
                          Value::of_text(text.from(end))},
                         Kind::kTuple);
}

template <Side kSide>
Value stripped(Self self, With a) {
  return Value::of_text(strip(self.text(), a[0], kSide));
}

template <Values (*kSplit)(TextView, const Value&, int64_t)>
Value parts(Self self, With a) {
  return Value::of_items(kSplit(self.text(), a[0], a.integer_or(1, -1)));
}

template <Case kCase>
Value in_case(Self self, With) {
  return change_case(self.text(), kCase);
}

template <int kShareBefore>
Value justified(Self self, With a) {
  return pad(self.text(), a[0].integer(), a.text_or(1, " ").text(), kShareBefore);
}

Value zero_filled(Self self, With a) {
  const TextView text = self.text();
  const int64_t sign = text.bytes().starts_with('-') || text.bytes().starts_with('+');
  const int64_t width = std::max<int64_t>(a[0].integer(), 0);
  Text out(text.between(0, sign));
  out.append(pad(text.from(sign), width - sign, Text("0").view(), 1).text());
  return Value::of_text(std::move(out));
}

Value joined(Self self, With a) {
  const Values strings = to_items(a[0]);
  return join(strings, self.text());
}

bool is_alphanumeric(char32_t character) { return is_letter(character) || is_number(character); }

// Python goes by a property of Unicode that utf8proc lacks, so the doubtful characters are refused.
bool is_digit(char32_t character) {
  if (is_number(character) && !is_decimal(character)) not_implemented("isdigit for '", utf8(character), "'");
  return is_decimal(character);
}

bool is_ascii(char32_t character) { return character < 0x80; }

template <bool (*kTest)(char32_t), bool kIfEmpty = false>
Value all_are(Self self, With) {
  const std::string_view text = self.bytes();
  for (size_t position = 0; position < text.size();) {
    Budget::spend_steps();
    if (!kTest(read_character(text, position))) return Value::of_boolean(false);
  }
  return Value::of_boolean(!text.empty() || kIfEmpty);
}

constexpr Builtin kMethods[] = {
    {"startswith", "prefix start? end?", has_affix<Side::kLeft>},
    {"endswith", "suffix start? end?", has_affix<Side::kRight>},
    {"strip", "chars?", stripped<Side::kBoth>},
    {"lstrip", "chars?", stripped<Side::kLeft>},
    {"rstrip", "chars?", stripped<Side::kRight>},
    {"split", "sep? maxsplit?", parts<split>},
    {"rsplit", "sep? maxsplit?", parts<split_from_right>},
    {"splitlines", "keepends?",
     [](Self self, With a) { return Value::of_items(split_lines(self.text(), a.integer_or(0, 0) != 0)); }},
    {"partition", "sep", partition<Side::kLeft>},
    {"rpartition", "sep", partition<Side::kRight>},
    {"replace", "old new count?",
     [](Self self, With a) { return replace(self.text(), a[0].bytes(), a[1].text(), a.integer_or(2, -1)); }},
    {"removeprefix", "prefix", remove_affix<Side::kLeft>},
    {"removesuffix", "suffix", remove_affix<Side::kRight>},
    {"join", "iterable", joined},
    {"format", "*", format_with_braces},
    {"find", "sub start? end?", search<Side::kLeft, false>},
    {"rfind", "sub start? end?", search<Side::kRight, false>},
    {"index", "sub start? end?", search<Side::kLeft, true>},
    {"rindex", "sub start? end?", search<Side::kRight, true>},
    {"count", "sub start? end?", occurrences},
    {"upper", "", in_case<Case::kUpper>},
    {"lower", "", in_case<Case::kLower>},
    {"capitalize", "", in_case<Case::kCapitalized>},
    {"title", "", in_case<Case::kTitle>},
    {"ljust", "width fillchar?", justified<0>},
    {"rjust", "width fillchar?", justified<1>},
    {"center", "width fillchar?",
     [](Self self, With a) { return center(self.text(), a[0].integer(), a.text_or(1, " ").text()); }},
    {"zfill", "width", zero_filled},
    {"isalnum", "", all_are<is_alphanumeric>},
    {"isalpha", "", all_are<is_letter>},
    {"isascii", "", all_are<is_ascii, true>},
    {"isdecimal", "", all_are<is_decimal>},
    {"isdigit", "", all_are<is_digit>},
    {"isspace", "", all_are<is_space>},
    {"islower", "", [](Self self, With) { return Value::of_boolean(is_all_lower(self.bytes())); }},
    {"isupper", "", [](Self self, With) { return Value::of_boolean(is_all_upper(self.bytes())); }},
};

}  // namespace

Builtins string_methods() { return kMethods; }

}  // namespace aprhost::jinja
