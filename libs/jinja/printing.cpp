#include "libs/jinja/printing.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>

#include "libs/jinja/comparison.hpp"
#include "libs/jinja/unicode.hpp"

namespace aprhost::jinja {
namespace {

// The shortest digits that read back as the same number.
std::string float_text(double value) {
  Budget::spend_steps(4);
  if (std::isnan(value)) return "nan";
  const bool fixed = value == 0 || (std::abs(value) >= 1e-4 && std::abs(value) < 1e16);
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  char digits[40];
  std::string text(digits, std::to_chars(digits, digits + sizeof digits, value, format).ptr);
  if (fixed && text.find('.') == kNowhere) text += ".0";
  return text;
}

std::string number_text(const Value& value) {
  if (value.is(Kind::kFloat)) return float_text(value.number());
  if (!value.digits().empty()) return std::string(value.digits());
  const long double number = value.exact_number();
  return number < 0 ? std::to_string(value.integer()) : std::to_string(static_cast<uint64_t>(number));
}

std::string hex_escape(char letter, int digit_count, char32_t character) {
  char text[16];
  std::snprintf(text, sizeof text, "\\%c%0*x", letter, digit_count, static_cast<unsigned>(character));
  return text;
}

// Empty where the character stands for itself.
std::string python_escape(char32_t character) {
  if (const size_t i = std::u32string_view(U"\\\n\r\t").find(character); i != kNowhere) {
    return {'\\', "\\nrt"[i]};
  }
  if (is_printable(character)) return {};
  if (character < 0x100) return hex_escape('x', 2, character);
  return character < 0x10000 ? hex_escape('u', 4, character) : hex_escape('U', 8, character);
}

std::string json_escape(char32_t character) {
  if (const size_t i = std::u32string_view(U"\\\n\r\t\b\f").find(character); i != kNowhere) {
    return {'\\', "\\nrtbf"[i]};
  }
  return character < 0x20 ? hex_escape('u', 4, character) : "";
}

std::string ascii_json_escape(char32_t character) {
  if (character < 0x7F) return json_escape(character);
  if (character < 0x10000) return hex_escape('u', 4, character);
  return hex_escape('u', 4, 0xD7C0 + (character >> 10)) + hex_escape('u', 4, 0xDC00 + (character & 0x3FF));
}

void write_quoted(Text& out, TextView text, char quote, std::string (*escape)(char32_t)) {
  Budget::spend_steps(text.size() / 8);
  out.append({&quote, 1});
  size_t done = 0;
  for (size_t position = 0; position < text.size();) {
    const size_t begin = position;
    const char32_t character = read_character(text.bytes(), position);
    const bool is_quote = character == static_cast<char32_t>(quote);
    if (!is_quote && character >= 0x20 && character < 0x7F && character != '\\') continue;
    const std::string escaped = is_quote ? std::string{'\\', quote} : escape(character);
    if (escaped.empty()) continue;
    out.append(text.between(done, begin));
    out.append(escaped, text.origin(begin));
    done = position;
  }
  out.append(text.from(done));
  out.append({&quote, 1});
}

void write_repr(Text& out, const Value& value);

void write_string_repr(Text& out, const Value& value) {
  const bool double_quotes = value.bytes().find('\'') != kNowhere && value.bytes().find('"') == kNowhere;
  if (value.is_markup()) out.append("Markup(");
  write_quoted(out, value.text(), double_quotes ? '"' : '\'', python_escape);
  if (value.is_markup()) out.append(")");
}

void write_items_repr(Text& out, const Values& items, std::string_view open, std::string_view close) {
  out.append(open);
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) out.append(", ");
    write_repr(out, items[i]);
  }
  out.append(close);
}

void write_dict_repr(Text& out, const Dict& dict) {
  out.append("{");
  std::string_view separator;
  for (const auto& [key, item] : dict.entries()) {
    out.append(std::exchange(separator, ", "));
    write_repr(out, key);
    out.append(": ");
    write_repr(out, item);
  }
  out.append("}");
}

void write_repr(Text& out, const Value& value) {
  const Budget::Level level;
  switch (value.kind()) {
    case Kind::kUndefined: return out.append("Undefined");
    case Kind::kNone: return out.append("None");
    case Kind::kBoolean: return out.append(value.truthy() ? "True" : "False");
    case Kind::kInteger:
    case Kind::kFloat: return out.append(number_text(value));
    case Kind::kString: return write_string_repr(out, value);
    case Kind::kList: return write_items_repr(out, value.items(), "[", "]");
    case Kind::kTuple:
      return write_items_repr(out, value.items(), "(", value.items().size() == 1 ? ",)" : ")");
    case Kind::kKeys:
    case Kind::kValues:
    case Kind::kItems: out.append(value.type_name()); return write_items_repr(out, value.items(), "([", "])");
    case Kind::kDict: return write_dict_repr(out, value.dict());
    default: not_implemented("printing a ", value.type_name());
  }
}

class JsonWriter {
 public:
  JsonWriter(Text& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value) {
    const Budget::Level level;
    if (value.is(Kind::kString)) {
      write_quoted(out_, value.text(), '"', style_.ascii ? ascii_json_escape : json_escape);
    } else if (value.is(Kind::kList) || value.is(Kind::kTuple)) {
      write_members("[", "]", value.items().size(), [&](size_t i) { write(value.items()[i]); });
    } else if (value.is(Kind::kDict)) {
      write_object(value.dict().entries());
    } else {
      out_.append(scalar(value));
    }
  }

 private:
  static std::string scalar(const Value& value) {
    value.require_defined();
    if (value.is(Kind::kNone)) return "null";
    if (value.is(Kind::kBoolean)) return value.truthy() ? "true" : "false";
    if (!value.is_number()) fault("a ", value.type_name(), " cannot be written as JSON");
    if (std::isnan(value.number())) return "NaN";
    if (std::isinf(value.number())) return value.number() < 0 ? "-Infinity" : "Infinity";
    return number_text(value);
  }

  void write_object(std::vector<Dict::Entry> entries) {
    if (style_.sort_keys) {
      std::stable_sort(entries.begin(), entries.end(),
                       [](const auto& a, const auto& b) { return std::is_lt(order(a.first, b.first)); });
    }
    write_members("{", "}", entries.size(), [&](size_t i) {
      const Value& key = entries[i].first;
      write(key.is(Kind::kString) ? key : Value::of_text(scalar(key)));
      out_.append(style_.key_separator.view());
      write(entries[i].second);
    });
  }

  template <class WriteMember>
  void write_members(std::string_view open, std::string_view close, size_t count, const WriteMember& member) {
    out_.append(open);
    ++depth_;
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) out_.append(style_.item_separator.view());
      start_line();
      member(i);
    }
    --depth_;
    if (count > 0) start_line();
    out_.append(close);
  }

  void start_line() {
    if (!style_.indent) return;
    out_.append("\n");
    out_.append_repeated(style_.indent->view(), depth_);
  }

  Text& out_;
  const JsonStyle& style_;
  int64_t depth_ = 0;
};

}  // namespace

Value str(const Value& value) {
  if (value.is(Kind::kString)) return value;
  return value.is(Kind::kUndefined) ? Value::of_text("") : repr(value);
}

Value repr(const Value& value) {
  Text out;
  write_repr(out, value);
  return Value::of_text(std::move(out));
}

Value to_json(const Value& value, const JsonStyle& style) {
  Text out;
  JsonWriter(out, style).write(value);
  return Value::of_text(std::move(out));
}

}  // namespace aprhost::jinja
