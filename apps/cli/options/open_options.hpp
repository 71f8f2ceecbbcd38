// What the command line says about opening a model.
#pragma once

#include "apps/cli/command.hpp"
#include "libs/model/open.hpp"

namespace aprhost::app {

// --manifest applies only to the first operand, and not to a draft model or one to compare with.
model::OpenOptions open_options(const Invocation& invocation, const std::string& operand);

}  // namespace aprhost::app
