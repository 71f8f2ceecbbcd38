// Python's ==, <, `in` and hash.
#pragma once

#include <compare>

#include "libs/jinja/value.hpp"

namespace aprhost::jinja {

bool equal(const Value& left, const Value& right);
// Throws for values that have no order.
std::partial_ordering order(const Value& left, const Value& right);
bool contains(const Value& container, const Value& item);

bool is_hashable(const Value& value);
// Equal for equal values. Throws for one that cannot be a key.
size_t hash(const Value& value);

}  // namespace aprhost::jinja
