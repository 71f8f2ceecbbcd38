#include "libs/jinja/arithmetic.hpp"

#include <algorithm>
#include <cmath>

#include "libs/jinja/formatting.hpp"
#include "libs/jinja/printing.hpp"
#include "libs/jinja/strings.hpp"

namespace aprhost::jinja {
namespace {

[[noreturn]] void overflow() { not_implemented("an integer beyond 64 bits"); }

// Whether the result is an integer. Throws unless both are numbers.
bool integral(std::string_view operation, const Value& left, const Value& right) {
  if (!left.is_number() || !right.is_number()) {
    left.require_defined();
    right.require_defined();
    fault("cannot apply ", operation, " to ", left.type_name(), " and ", right.type_name());
  }
  return left.is_integral() && right.is_integral();
}

bool is_list_or_tuple(const Value& value) { return value.is(Kind::kList) || value.is(Kind::kTuple); }

int64_t product(int64_t left, int64_t right) {
  int64_t result = 0;
  if (__builtin_mul_overflow(left, right, &result)) overflow();
  return result;
}

Value repeat(const Value& sequence, int64_t count) {
  if (sequence.is(Kind::kString)) {
    Text out;
    out.append_repeated(sequence.text(), count);
    return Value::of_text(std::move(out)).with_markup(sequence.is_markup());
  }
  const Values& items = sequence.items();
  const int64_t total = product(static_cast<int64_t>(items.size()), std::max<int64_t>(count, 0));
  Budget::spend_steps(total);
  Budget::spend_bytes(product(total, sizeof(Value)));
  Values out;
  out.reserve(total);
  for (int64_t i = 0; i < total; ++i) out.push_back(items[i % items.size()]);
  return Value::of_items(std::move(out), sequence.kind());
}

// The quotient rounded down, and a remainder with the sign of the divisor.
std::pair<Value, Value> divide_with_remainder(std::string_view operation, const Value& left,
                                              const Value& right) {
  const bool whole = integral(operation, left, right);
  if (right.number() == 0) fault("division by zero");
  if (whole) {
    const int64_t divisor = right.integer();
    if (divisor == -1) return {negate(left), Value::of_integer(0)};
    const int64_t rest = left.integer() % divisor;
    const bool wraps = rest != 0 && (rest < 0) != (divisor < 0);
    return {Value::of_integer(left.integer() / divisor - wraps),
            Value::of_integer(wraps ? rest + divisor : rest)};
  }
  const double divisor = right.number();
  const double rest = std::fmod(left.number(), divisor);
  const bool wraps = rest != 0 && (rest < 0) != (divisor < 0);
  const double near = (left.number() - rest) / divisor - wraps;
  const double quotient = std::floor(near) + (near - std::floor(near) > 0.5);
  return {Value::of_float(near == 0 ? std::copysign(0.0, left.number() / divisor) : quotient),
          Value::of_float(wraps ? rest + divisor : std::copysign(rest, divisor))};
}

}  // namespace

Value add(const Value& left, const Value& right) {
  if (left.is(Kind::kString) && right.is(Kind::kString)) {
    if (!left.is_markup() && !right.is_markup()) return left.followed_by(right.text());
    const Value escaped = escape_html(right);
    return escape_html(left).followed_by(escaped.text()).with_markup(true);
  }
  if (is_list_or_tuple(left) && left.kind() == right.kind()) {
    Values out;
    out.reserve(left.items().size() + right.items().size());
    out.insert(out.end(), left.items().begin(), left.items().end());
    out.insert(out.end(), right.items().begin(), right.items().end());
    return Value::of_items(std::move(out), left.kind());
  }
  if (!integral("+", left, right)) return Value::of_float(left.number() + right.number());
  int64_t result = 0;
  if (__builtin_add_overflow(left.integer(), right.integer(), &result)) overflow();
  return Value::of_integer(result);
}

Value subtract(const Value& left, const Value& right) {
  for (const Kind view : {Kind::kKeys, Kind::kItems}) {
    if (left.is(view) || right.is(view)) not_implemented("a difference of sets");
  }
  if (!integral("-", left, right)) return Value::of_float(left.number() - right.number());
  int64_t result = 0;
  if (__builtin_sub_overflow(left.integer(), right.integer(), &result)) overflow();
  return Value::of_integer(result);
}

Value multiply(const Value& left, const Value& right) {
  if ((left.is(Kind::kString) || is_list_or_tuple(left)) && right.is_integral()) {
    return repeat(left, right.integer());
  }
  if ((right.is(Kind::kString) || is_list_or_tuple(right)) && left.is_integral()) {
    return repeat(right, left.integer());
  }
  if (!integral("*", left, right)) return Value::of_float(left.number() * right.number());
  return Value::of_integer(product(left.integer(), right.integer()));
}

Value divide(const Value& left, const Value& right) {
  integral("/", left, right);
  if (right.number() == 0) fault("division by zero");
  return Value::of_float(left.number() / right.number());
}

Value floor_divide(const Value& left, const Value& right) {
  return divide_with_remainder("//", left, right).first;
}

Value modulo(const Value& left, const Value& right) {
  if (left.is(Kind::kString)) return format_with_percent(left, right);
  return divide_with_remainder("%", left, right).second;
}

Value power(const Value& left, const Value& right) {
  if (integral("**", left, right) && right.integer() >= 0) {
    int64_t result = 1;
    int64_t base = left.integer();
    for (int64_t exponent = right.integer(); exponent > 0; exponent /= 2) {
      if (exponent % 2 == 1) result = product(result, base);
      if (exponent > 1) base = product(base, base);
    }
    return Value::of_integer(result);
  }
  const double result = std::pow(left.number(), right.number());
  if (std::isfinite(left.number()) && std::isfinite(right.number())) {
    if (std::isnan(result)) not_implemented("a complex number");
    if (std::isinf(result)) fault("the result of ** is out of range");
  }
  return Value::of_float(result);
}

Value negate(const Value& value) {
  return value.is_integral() ? Value::of_integer(product(value.integer(), -1))
                             : Value::of_float(-value.number());
}

Value concatenate(const Value& left, const Value& right) {
  const Value more = str(right);
  return str(left).followed_by(more.text());
}

int64_t to_integer(double value) {
  if (!std::isfinite(value)) fault("cannot make an integer of ", value);
  if (value < -0x1p63 || value >= 0x1p63) overflow();
  return static_cast<int64_t>(value);
}

}  // namespace aprhost::jinja
