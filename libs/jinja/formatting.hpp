// Python's two ways to fill a pattern. The pattern and the strings that fill it each keep their origin.
#pragma once

#include "libs/jinja/value.hpp"

namespace aprhost::jinja {

// pattern % values
Value format_with_percent(const Value& pattern, const Value& values);
// pattern.format(arguments)
Value format_with_braces(const Value& pattern, const Arguments& arguments);

}  // namespace aprhost::jinja
