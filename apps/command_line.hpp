// From the program's arguments to a command and its invocation.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/command.hpp"

namespace aprhost::app {

// Accepted before and after the command's name.
Options global_options();

struct CommandLine {
  // Throws kBadArgument. With --help or --version, the command and its operands may be missing.
  static CommandLine parse(std::vector<std::string> arguments);

  std::optional<Command> command;
  Invocation invocation;
};

}  // namespace aprhost::app
