// The filters for strings, numbers and any single value.
#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdio>

#include "aprhost/sdk/text.hpp"
#include "libs/jinja/access.hpp"
#include "libs/jinja/arithmetic.hpp"
#include "libs/jinja/builtin.hpp"
#include "libs/jinja/formatting.hpp"
#include "libs/jinja/printing.hpp"
#include "libs/jinja/strings.hpp"
#include "libs/jinja/unicode.hpp"

namespace aprhost::jinja {
namespace {

using Self = const Value&;
using With = const Arguments&;

Value or_default(Self self, With a) {
  return self.is(Kind::kUndefined) || (a[1].truthy() && !self.truthy()) ? a.text_or(0, "") : self;
}

// A string as it is, or that many spaces.
Text indentation(const Value& width) {
  return Text((width.is(Kind::kString) ? width : multiply(Value::of_text(" "), width)).text());
}

// As transformers defines it, not as Jinja does.
Value tojson(Self self, With a) {
  JsonStyle style{.ascii = a[0].truthy(), .sort_keys = a[3].truthy()};
  if (!a[1].is(Kind::kNone) && !self.is(Kind::kString)) style.indent = indentation(a[1]);
  style.item_separator = Text(style.indent ? "," : ", ");
  style.key_separator = Text(": ");
  if (!a[2].is(Kind::kNone)) {
    const Values separators = to_items(a[2]);
    if (separators.size() != 2) fault("tojson needs two separators");
    style.item_separator = Text(separators[0].text());
    style.key_separator = Text(separators[1].text());
  }
  return to_json(self, style);
}

Value trim(Self self, With a) {
  return Value::of_text(strip(str(self).text(), a[0], Side::kBoth)).with_markup(self.is_markup());
}

template <Case kCase>
Value recased(Self self, With) {
  return change_case(str(self).text(), kCase).with_markup(self.is_markup() && kCase != Case::kJinjaTitle);
}

Value replaced(Self self, With a) {
  return replace(str(self).text(), str(a[0]).bytes(), str(a[1]).text(),
                 a[2].is(Kind::kNone) ? -1 : a[2].integer());
}

Value indent(Self self, With a) {
  const Text prefix = indentation(a.given(0) ? a[0] : Value::of_integer(4));
  Text whole(self.text());
  whole.append("\n");
  const Values lines = split_lines(whole.view(), false);
  Text out;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) out.append("\n");
    if (i == 0 ? a[1].truthy() : a[2].truthy() || lines[i].truthy()) out.append(prefix.view());
    out.append(lines[i].text());
  }
  return Value::of_text(std::move(out)).with_markup(self.is_markup());
}

Value truncate(Self self, With a) {
  const int64_t most = a.integer_or(0, 255);
  const Value ending = a.text_or(2, "...");
  const auto ending_length = static_cast<int64_t>(length(ending));
  const int64_t leeway = a[3].is(Kind::kNone) ? 5 : a[3].integer();
  if (most < ending_length || leeway < 0) fault("truncate got a length or leeway that is too small");
  if (static_cast<int64_t>(length(self)) - leeway <= most) return self;
  TextView kept = self.text().between(0, character_position(self.bytes(), most - ending_length));
  if (!a[1].truthy()) kept = kept.between(0, std::min(kept.bytes().rfind(' '), kept.size()));
  return add(Value::of_text(kept).with_markup(self.is_markup()), ending);
}

Value word_count(Self self, With) {
  const Value text = str(self);
  Budget::spend_steps(text.bytes().size() / 2);
  int64_t count = 0;
  bool inside = false;
  for (size_t position = 0; position < text.bytes().size();) {
    const char32_t character = read_character(text.bytes(), position);
    const bool was_inside =
        std::exchange(inside, character == '_' || is_letter(character) || is_number(character));
    count += inside && !was_inside;
  }
  return Value::of_integer(count);
}

Value format(Self self, With a) {
  if (a.named.entries().empty())
    return format_with_percent(str(self), Value::of_items(a.values, Kind::kTuple));
  if (!a.values.empty()) fault("format takes positional or named arguments, not both");
  return format_with_percent(str(self), Value::of_dict(a.named));
}

// A number as from_chars reads it: without the whitespace, plus sign and underscores that Python allows.
std::string numeral(Self self) {
  const std::string_view text = strip(self.text(), Value(), Side::kBoth).bytes();
  Budget::spend_steps(text.size() / 4);
  const auto digit_at = [&](size_t i) { return i < text.size() && std::isxdigit(text[i] & 0xFF) != 0; };
  std::string out;
  for (size_t position = 0; position < text.size();) {
    const size_t i = position;
    const char32_t character = read_character(text, position);
    if (character >= 0x80 && is_decimal(character)) not_implemented("reading digits other than 0 to 9");
    const bool plus = i == 0 && character == '+' && !text.starts_with("+-");
    if (!plus && !(character == '_' && digit_at(i - 1) && digit_at(i + 1))) out += text[i];
  }
  return sdk::lower_case(out);
}

std::optional<double> read_float(Self self) {
  self.require_defined();
  if (self.is_number()) return self.number();
  if (!self.is(Kind::kString)) return std::nullopt;
  const std::string text = numeral(self);
  double value = 0;
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (problem == std::errc::invalid_argument || end != text.data() + text.size()) return std::nullopt;
  if (problem != std::errc()) not_implemented("reading a number beyond the range of a float");
  return value;
}

Value to_float(Self self, With a) {
  const std::optional<double> value = read_float(self);
  return !value && a.given(0) ? a[0] : Value::of_float(value.value_or(0));
}

Value to_int(Self self, With a) {
  if (self.is(Kind::kInteger)) return self;
  if (self.is(Kind::kString)) {
    const int64_t base = a.integer_or(1, 10);
    if (base < 2 || base > 36) not_implemented("the base ", base);
    std::string text = numeral(self);
    const size_t sign = text.starts_with('-') ? 1 : 0;
    const std::string_view prefix = base == 16 ? "0x" : base == 8 ? "0o" : base == 2 ? "0b" : "";
    if (text.compare(sign, 2, prefix) == 0) text.erase(sign, 2);
    int64_t value = 0;
    const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value, base);
    if (problem != std::errc::invalid_argument && end == text.data() + text.size()) {
      if (problem != std::errc()) not_implemented("an integer beyond 64 bits");
      return Value::of_integer(value);
    }
  }
  const std::optional<double> value = read_float(self);
  if (!value || std::isnan(*value) || (std::isinf(*value) && self.is(Kind::kString))) {
    return a.given(0) ? a[0] : Value::of_integer(0);
  }
  return Value::of_integer(to_integer(*value));
}

Value absolute(Self self, With) {
  if (!self.is_integral()) return Value::of_float(std::abs(self.number()));
  return self.integer() < 0 ? negate(self) : Value::of_integer(self.integer());
}

Value rounded(Self self, With a) {
  const int64_t places = a.integer_or(0, 0);
  const Value method = a.text_or(1, "common");
  if (places < 0 || places > 18) not_implemented("rounding to ", places, " places");
  if (method.bytes() == "common") {
    if (self.is_integral()) return Value::of_integer(self.integer());
    char text[400];  // Printing rounds the exact value, as Python does.
    const int size = std::snprintf(text, sizeof text, "%.*f", static_cast<int>(places), self.number());
    double value = 0;
    std::from_chars(text, text + size, value);
    return Value::of_float(value);
  }
  if (method.bytes() != "ceil" && method.bytes() != "floor") fault("round's method is common, ceil or floor");
  const Value scale = power(Value::of_integer(10), Value::of_integer(places));
  const double scaled = self.number() * scale.number();
  return divide(
      Value::of_integer(to_integer(method.bytes() == "ceil" ? std::ceil(scaled) : std::floor(scaled))),
      scale);
}

Value escape(Self self, With) { return escape_html(str(self)); }

constexpr Builtin kScalarFilters[] = {
    {"tojson", "ensure_ascii? indent? separators? sort_keys?", tojson},
    {"trim", "chars?", trim},
    {"string", "", [](Self self, With) { return str(self); }},
    {"default", "default_value? boolean?", or_default},
    {"d", "default_value? boolean?", or_default},
    {"safe", "", [](Self self, With) { return str(self).with_markup(true); }},
    {"escape", "", escape},
    {"e", "", escape},
    {"forceescape", "", [](Self self, With) { return escape_html(str(self).with_markup(false)); }},
    {"upper", "", recased<Case::kUpper>},
    {"lower", "", recased<Case::kLower>},
    {"capitalize", "", recased<Case::kCapitalized>},
    {"title", "", recased<Case::kJinjaTitle>},
    {"replace", "old new count?", replaced},
    {"indent", "width? first? blank?", indent},
    {"center", "width?",
     [](Self self, With a) {
       return center(str(self).text(), a.integer_or(0, 80), Text(" ").view()).with_markup(self.is_markup());
     }},
    {"truncate", "length? killwords? end? leeway?", truncate},
    {"wordcount", "", word_count},
    {"format", "*", format},
    {"int", "default? base?", to_int},
    {"float", "default?", to_float},
    {"abs", "", absolute},
    {"round", "precision? method?", rounded},
    {"attr", "name",
     [](Self self, With a) {
       return find_attribute(self, a[0]).value_or(Value::undefined(a[0], self.kind()));
     }},
};

}  // namespace

Builtins scalar_filters() { return kScalarFilters; }

}  // namespace aprhost::jinja
