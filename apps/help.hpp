// The text of --help, made from the commands' declarations.
#pragma once

#include "apps/command.hpp"

namespace aprhost::app {

void print_help();
void print_help(const Command& command);

}  // namespace aprhost::app
