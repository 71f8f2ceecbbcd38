// From a template's source to its tree.
#pragma once

#include <string_view>

#include "libs/jinja/syntax.hpp"

namespace aprhost::jinja {

constexpr size_t kMaxSourceBytes = size_t{1} << 20;

// Throws kCannotLoad, with the line.
Program parse(std::string_view source);

}  // namespace aprhost::jinja
