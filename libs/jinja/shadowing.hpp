// Jinja decides what a name means before it runs. If a scope's first use of a name is to set it, and no outer
// scope knows the name, it hides the caller's variable from the start, also from loops and macros that run
// before the assignment.
#pragma once

#include "libs/jinja/syntax.hpp"

namespace aprhost::jinja {

// Makes each scope start by setting such names to undefined.
void hide_shadowed_variables(Block& body);

}  // namespace aprhost::jinja
