#include "libs/jinja/strings.hpp"

#include <algorithm>
#include <cstring>

#include "libs/jinja/unicode.hpp"

namespace aprhost::jinja {
namespace {

// The first position from `position` on whose character is, or is not, whitespace.
size_t seek_space(std::string_view text, size_t position, bool space) {
  for (size_t next = position; next < text.size() && is_space(read_character(text, next)) != space;) {
    position = next;
  }
  return position;
}

size_t seek_space_backwards(std::string_view text, size_t position, bool space) {
  for (size_t next = position; next > 0 && is_space(read_character_before(text, next)) != space;) {
    position = next;
  }
  return position;
}

std::string_view checked_separator(const Value& separator) {
  if (separator.bytes().empty()) fault("the separator is empty");
  return separator.bytes();
}

bool has_only_case(std::string_view text, bool (*has_case)(char32_t)) {
  Budget::spend_steps(text.size() / 2);
  bool any = false;
  for (size_t position = 0; position < text.size();) {
    const char32_t character = read_character(text, position);
    if (is_cased(character) && !has_case(character)) return false;
    any = any || has_case(character);
  }
  return any;
}

bool starts_word(Case wanted, char32_t previous) {
  if (wanted == Case::kTitle) return !is_cased(previous);
  return wanted == Case::kJinjaTitle &&
         (is_space(previous) || std::u32string_view(U"-({[<").find(previous) != kNowhere);
}

Value surround(TextView text, TextView fill, int64_t before, int64_t after) {
  if (character_count(fill.bytes()) != 1) fault("the filling must be one character");
  Text out;
  out.append_repeated(fill, before);
  out.append(text);
  out.append_repeated(fill, after);
  return Value::of_text(std::move(out));
}

int64_t shortfall(TextView text, int64_t width) {
  const auto size = static_cast<int64_t>(character_count(text.bytes()));
  if (width <= size) return 0;
  Budget::check_string(width);
  return width - size;
}

}  // namespace

size_t find(std::string_view text, std::string_view part, size_t from) {
  if (part.size() > text.size() - from) return kNowhere;
  if (part.empty()) return from;
  // Linear, unlike string_view::find. The window grows, so that a match nearby costs little also where a
  // sanitizer checks all that memmem is given.
  for (size_t window = 256 + part.size();; window *= 2) {
    const size_t size = std::min(window, text.size() - from);
    const void* match = memmem(text.data() + from, size, part.data(), part.size());
    const size_t position = match != nullptr ? static_cast<const char*>(match) - text.data() : from + size;
    Budget::spend_reading(position - from + part.size());
    if (match != nullptr) return position;
    if (position == text.size()) return kNowhere;
    from = position + 1 - part.size();
  }
}

size_t find_last(std::string_view text, std::string_view part) {
  if (part.empty()) return text.size();
  for (size_t end = text.size(); end >= part.size(); --end) {
    if (end % 16 == 0) Budget::spend_steps();
    if (text[end - 1] != part.back()) continue;
    Budget::spend_reading(part.size());
    if (text.substr(0, end).ends_with(part)) return end - part.size();
  }
  return kNowhere;
}

TextView strip(TextView text, const Value& characters, Side side) {
  const std::string_view set = characters.is(Kind::kNone) ? "" : characters.bytes();
  const auto unwanted = [&](char32_t character) {
    Budget::spend_steps();
    return characters.is(Kind::kNone) ? is_space(character) : find(set, utf8(character)) != kNowhere;
  };
  size_t begin = 0;
  size_t end = text.size();
  for (size_t next = begin;
       side != Side::kRight && next < end && unwanted(read_character(text.bytes(), next));) {
    begin = next;
  }
  for (size_t next = end;
       side != Side::kLeft && next > begin && unwanted(read_character_before(text.bytes(), next));) {
    end = next;
  }
  return text.between(begin, std::max(begin, end));
}

Values split(TextView text, const Value& separator, int64_t count) {
  const std::string_view bytes = text.bytes();
  Values parts;
  const auto may_split = [&] { return static_cast<int64_t>(parts.size()) != count; };
  if (separator.is(Kind::kNone)) {
    Budget::spend_steps(bytes.size() / 8);
    for (size_t begin = seek_space(bytes, 0, false); begin < bytes.size();) {
      const size_t end = may_split() ? seek_space(bytes, begin, true) : bytes.size();
      parts.push_back(Value::of_text(text.between(begin, end)));
      begin = seek_space(bytes, end, false);
    }
    return parts;
  }
  const std::string_view mark = checked_separator(separator);
  for (size_t begin = 0;;) {
    const size_t end = may_split() ? find(bytes, mark, begin) : kNowhere;
    parts.push_back(Value::of_text(text.between(begin, std::min(end, bytes.size()))));
    if (end == kNowhere) return parts;
    begin = end + mark.size();
  }
}

Values split_from_right(TextView text, const Value& separator, int64_t count) {
  const std::string_view bytes = text.bytes();
  Values parts;
  const auto may_split = [&] { return static_cast<int64_t>(parts.size()) != count; };
  if (separator.is(Kind::kNone)) {
    Budget::spend_steps(bytes.size() / 8);
    for (size_t end = seek_space_backwards(bytes, bytes.size(), false); end > 0;) {
      const size_t begin = may_split() ? seek_space_backwards(bytes, end, true) : 0;
      parts.push_back(Value::of_text(text.between(begin, end)));
      end = seek_space_backwards(bytes, begin, false);
    }
  } else {
    const std::string_view mark = checked_separator(separator);
    for (size_t end = bytes.size(); end != kNowhere;) {
      const size_t match = may_split() ? find_last(bytes.substr(0, end), mark) : kNowhere;
      parts.push_back(Value::of_text(text.between(match == kNowhere ? 0 : match + mark.size(), end)));
      end = match;
    }
  }
  std::reverse(parts.begin(), parts.end());
  return parts;
}

Values split_lines(TextView text, bool keep_ends) {
  Budget::spend_steps(text.size() / 8);
  Values lines;
  size_t begin = 0;
  for (size_t position = 0; position < text.size();) {
    const size_t end = position;
    if (!is_line_break(read_character(text.bytes(), position))) continue;
    if (text.bytes().substr(end, 2) == "\r\n") ++position;
    lines.push_back(Value::of_text(text.between(begin, keep_ends ? position : end)));
    begin = position;
  }
  if (begin < text.size()) lines.push_back(Value::of_text(text.from(begin)));
  return lines;
}

Value replace(TextView text, std::string_view old_part, TextView new_part, int64_t count) {
  Text out;
  size_t done = 0;
  for (int64_t replaced = 0; replaced != count; ++replaced) {
    size_t match = find(text.bytes(), old_part, done);
    // The empty string matches once between every two characters.
    if (old_part.empty() && replaced > 0) {
      if (done == text.size()) break;
      Budget::spend_steps();
      read_character(text.bytes(), match);
    }
    if (match == kNowhere) break;
    out.append(text.between(done, match));
    out.append(new_part);
    done = match + old_part.size();
  }
  out.append(text.from(done));
  return Value::of_text(std::move(out));
}

Value join(const Values& strings, TextView separator) {
  Text out;
  for (size_t i = 0; i < strings.size(); ++i) {
    if (i > 0) out.append(separator);
    out.append(strings[i].text());
  }
  return Value::of_text(std::move(out));
}

Value change_case(TextView text, Case wanted) {
  Budget::spend_steps(text.size());
  Text out;
  char32_t previous = 0;
  for (size_t position = 0; position < text.size();) {
    const size_t begin = position;
    const char32_t character = read_character(text.bytes(), position);
    const bool first = wanted != Case::kLower && (begin == 0 || starts_word(wanted, previous));
    const bool upper = wanted == Case::kUpper || (first && wanted == Case::kJinjaTitle);
    out.append(upper   ? to_upper(character)
               : first ? to_title(character)
                       : to_lower(text.bytes(), begin),
               text.origin(begin));
    previous = character;
  }
  return Value::of_text(std::move(out));
}

bool is_all_lower(std::string_view text) { return has_only_case(text, is_lower); }

bool is_all_upper(std::string_view text) { return has_only_case(text, is_upper); }

Value pad(TextView text, int64_t width, TextView fill, double left) {
  const int64_t missing = shortfall(text, width);
  const auto before = static_cast<int64_t>(static_cast<double>(missing) * left);
  return surround(text, fill, before, missing - before);
}

Value center(TextView text, int64_t width, TextView fill) {
  const int64_t missing = shortfall(text, width);
  const int64_t before = missing / 2 + (missing & width & 1);
  return surround(text, fill, before, missing - before);
}

Value escape_html(const Value& string) {
  if (string.is_markup()) return string;
  constexpr std::string_view kSpecial = "&<>'\"";
  constexpr std::string_view kEntities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  const TextView text = string.text();
  Budget::spend_steps(text.size() / 2);
  Text out;
  for (size_t i = 0; i < text.size(); ++i) {
    const size_t special = kSpecial.find(text.bytes()[i]);
    out.append(special == kNowhere ? text.bytes().substr(i, 1) : kEntities[special], text.origin(i));
  }
  return Value::of_text(std::move(out)).with_markup(true);
}

}  // namespace aprhost::jinja
