// Python's arithmetic operators, on numbers, strings and lists. Integers have 64 bits; overflow throws.
#pragma once

#include "libs/jinja/value.hpp"

namespace aprhost::jinja {

Value add(const Value& left, const Value& right);
Value subtract(const Value& left, const Value& right);
Value multiply(const Value& left, const Value& right);
Value divide(const Value& left, const Value& right);
Value floor_divide(const Value& left, const Value& right);
Value modulo(const Value& left, const Value& right);
Value power(const Value& left, const Value& right);
Value negate(const Value& value);
// Jinja's ~.
Value concatenate(const Value& left, const Value& right);

// Rounds towards zero.
int64_t to_integer(double value);

}  // namespace aprhost::jinja
