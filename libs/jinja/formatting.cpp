#include "libs/jinja/formatting.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "libs/jinja/arithmetic.hpp"
#include "libs/jinja/builtin.hpp"
#include "libs/jinja/printing.hpp"
#include "libs/jinja/strings.hpp"
#include "libs/jinja/unicode.hpp"

namespace aprhost::jinja {
namespace {

constexpr int kMaxFloatPrecision = 400;

bool is_one_of(char character, std::string_view set) { return set.find(character) != kNowhere; }

// How to write one field.
struct Field {
  Text fill{" "};
  char align = 0;  // One of <>^, or = for filling after the sign.
  char sign = 0;   // What a positive number starts with.
  int64_t width = 0;
  int64_t precision = -1;
  char type = 0;
};

// Reads a pattern from left to right.
class Reader {
 public:
  explicit Reader(TextView text) : rest_(text) { Budget::spend_reading(text.size()); }

  bool done() const { return rest_.empty(); }
  std::string_view rest() const { return rest_.bytes(); }

  TextView take(size_t count) {
    const TextView taken = rest_.between(0, std::min(count, rest_.size()));
    rest_ = rest_.from(taken.size());
    return taken;
  }
  TextView take_until(std::string_view set) { return take(rest().find_first_of(set)); }
  // The next character if it is in `set`, else 0.
  char accept(std::string_view set) {
    return !done() && is_one_of(rest()[0], set) ? take(1).bytes()[0] : '\0';
  }

  int64_t take_number() {
    int64_t number = 0;
    while (const char digit = accept("0123456789")) {
      number = number * 10 + (digit - '0');
      if (number > INT32_MAX) fault("a number in a format is too large");
    }
    return number;
  }

 private:
  TextView rest_;
};

std::string unsigned_digits(const Value& value, const Field& field) {
  char text[kMaxFloatPrecision + 400];
  if (is_one_of(field.type, "dxXo")) {
    const auto bits = static_cast<unsigned long long>(std::abs(value.exact_number()));
    const char format[] = {'%', 'l', 'l', field.type == 'd' ? 'u' : field.type, '\0'};
    std::snprintf(text, sizeof text, format, bits);
    if (field.precision >= 0) not_implemented("a precision for an integer");
    return text;
  }
  if (field.precision > kMaxFloatPrecision) not_implemented("a precision above ", kMaxFloatPrecision);
  const bool percent = field.type == '%';
  const char format[] = {'%', '.', '*', percent ? 'f' : field.type, '\0'};
  std::snprintf(text, sizeof text, format, static_cast<int>(field.precision < 0 ? 6 : field.precision),
                std::abs(value.number()) * (percent ? 100 : 1));
  return sdk::concat(text, percent ? "%" : "");
}

Value aligned(TextView text, const Field& field, char otherwise) {
  const char align = field.align != 0 ? field.align : otherwise;
  return pad(text, field.width, field.fill.view(), align == '<' ? 0 : align == '^' ? 0.5 : 1);
}

Value format_number(const Value& value, const Field& field) {
  if (is_one_of(field.type, "dxXo") && (!value.is_integral() || !value.digits().empty()))
    value.integer();  // Throws.
  const bool negative = std::signbit(value.number()) && !std::isnan(value.number());
  Text out(negative ? "-" : field.sign != 0 ? std::string(1, field.sign) : "");
  const Text digits(field.type != 0 ? unsigned_digits(value, field)
                                    : std::string(repr(Value::of_float(std::abs(value.number()))).bytes()));
  if (field.align == '=') {
    out.append(
        pad(digits.view(), field.width - static_cast<int64_t>(out.size()), field.fill.view(), 1).text());
    return Value::of_text(std::move(out));
  }
  out.append(digits.view());
  return aligned(out.view(), field, '>');
}

Value format_string(TextView text, const Field& field, char default_align) {
  const size_t end = field.precision < 0 ? kNowhere : character_position(text.bytes(), field.precision);
  return aligned(text.between(0, std::min(end, text.size())), field, default_align);
}

Field read_percent_field(Reader& reader) {
  Field field;
  while (const char flag = reader.accept("-+ 0")) {
    if (flag == '-') field.align = '<';
    if (flag == '0' && field.align == 0) field.align = '=';
    if (flag == '+' || (flag == ' ' && field.sign == 0)) field.sign = flag;
  }
  field.width = reader.take_number();
  if (reader.accept(".") != 0) field.precision = reader.take_number();
  if (reader.done()) fault("the format is incomplete");
  field.type = reader.accept("srdiuxXoeEfFgG");
  if (field.type == 0)
    not_implemented("the format %", reader.rest().substr(0, character_position(reader.rest(), 1)));
  if (is_one_of(field.type, "iu")) field.type = 'd';
  if (field.align == '=' && !is_one_of(field.type, "sr")) field.fill = Text("0");
  return field;
}

Value format_percent_field(const Value& value, const Field& field) {
  if (field.type == 's') return format_string(str(value).text(), field, '>');
  if (field.type == 'r') return format_string(repr(value).text(), field, '>');
  const bool truncates = field.type == 'd' && value.is(Kind::kFloat);
  return format_number(truncates ? Value::of_integer(to_integer(value.number())) : value, field);
}

Value format_brace_field(const Value& value, TextView specification) {
  if (specification.empty()) return str(value);
  Reader reader(specification);
  Field field;
  const size_t second = character_position(reader.rest(), 1);
  const bool has_fill = second < specification.size() && is_one_of(reader.rest()[second], "<>^=");
  if (has_fill) field.fill = Text(reader.take(second));
  field.align = reader.accept("<>^=");
  field.sign = reader.accept("+ ");
  if (!has_fill && reader.accept("0") != 0) {
    field.fill = Text("0");
    if (field.align == 0 && value.is_number()) field.align = '=';
  }
  field.width = reader.take_number();
  if (reader.accept(".") != 0) field.precision = reader.take_number();
  field.type = reader.accept("sdxXoeEfFgG%");
  if (!reader.done() || (value.is(Kind::kFloat) && field.type == 0 && field.precision >= 0)) {
    not_implemented("the format '", specification.bytes(), "'");
  }
  if (value.is_number() && field.type != 's') {
    if (value.is_integral() && field.type == 0) field.type = 'd';
    return format_number(value, field);
  }
  if (!value.is(Kind::kString) || (field.type != 0 && field.type != 's') || field.sign != 0 ||
      field.align == '=') {
    fault("the format '", specification.bytes(), "' does not suit a ", value.type_name());
  }
  return format_string(value.text(), field, '<');
}

Value find_argument(TextView name, const Arguments& arguments, size_t& automatic) {
  if (name.bytes().find_first_of(".[") != kNowhere) not_implemented("the format field '", name.bytes(), "'");
  Reader reader(name);
  const size_t index = name.empty() ? automatic++ : static_cast<size_t>(reader.take_number());
  const Value* found = !reader.done()                    ? arguments.named.find(Value::of_text(name))
                       : index < arguments.values.size() ? &arguments.values[index]
                                                         : nullptr;
  if (found == nullptr) fault("format has no argument for {", name.bytes(), "}");
  return *found;
}

}  // namespace

Value format_with_percent(const Value& pattern, const Value& values) {
  if (pattern.is_markup()) not_implemented("formatting a string that is marked safe");
  const Values positional = values.is(Kind::kTuple) ? values.items() : Values{values};
  size_t used = 0;
  Text out;
  Reader reader(pattern.text());
  for (out.append(reader.take_until("%")); reader.accept("%") != 0; out.append(reader.take_until("%"))) {
    Budget::spend_steps();
    if (reader.rest().starts_with('%')) {
      out.append(reader.take(1));
      continue;
    }
    const Value* value = nullptr;
    if (reader.accept("(") != 0) {
      value = values.dict().find(Value::of_text(reader.take_until(")")));
      reader.accept(")");
      used = positional.size();
    } else if (used < positional.size()) {
      value = &positional[used++];
    }
    if (value == nullptr) fault("an argument for the format is missing");
    out.append(format_percent_field(*value, read_percent_field(reader)).text());
  }
  // Python takes whatever has [] for a mapping, whose entries need not be used.
  const bool mapping = values.is(Kind::kDict) || values.is(Kind::kList) || values.is(Kind::kRange) ||
                       values.is(Kind::kUndefined);
  if (used < positional.size() && !mapping) fault("the format does not use all of its arguments");
  return Value::of_text(std::move(out));
}

Value format_with_braces(const Value& pattern, const Arguments& arguments) {
  size_t automatic = 0;
  Text out;
  Reader reader(pattern.text());
  for (out.append(reader.take_until("{}")); !reader.done(); out.append(reader.take_until("{}"))) {
    Budget::spend_steps();
    const char brace = reader.accept("{}");
    if (reader.rest().starts_with(brace)) {
      out.append(reader.take(1));
      continue;
    }
    if (brace == '}') fault("a single } in a format");
    Value value = find_argument(reader.take_until("!:}"), arguments, automatic);
    if (reader.accept("!") != 0) {
      const char conversion = reader.accept("rs");
      if (conversion == 0) not_implemented("a conversion other than !r and !s");
      value = conversion == 'r' ? repr(value) : str(value);
    }
    const TextView specification = reader.accept(":") != 0 ? reader.take_until("}") : TextView();
    if (reader.accept("}") == 0) fault("a { in a format is not closed");
    out.append(format_brace_field(value, specification).text());
  }
  return Value::of_text(std::move(out));
}

}  // namespace aprhost::jinja
