// From the program's arguments to a command and its invocation.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/cli/command.hpp"

namespace aprhost::app {

// Accepted before and after the command's name.
Options global_options();

struct CommandLine {
  // Throws kBadArgument. With --help or --version, the command and its operands may be missing.
  static CommandLine parse(std::vector<std::string> arguments);

  std::optional<Command> command;
  Invocation invocation;
};

// "prompt", of "prompt,p".
std::string_view long_name(const Option& option);

// Throws kBadArgument, "--NAME `reason`", if one of the options was given.
void refuse_options(const Invocation& invocation, const Options& options, std::string_view reason);

}  // namespace aprhost::app
