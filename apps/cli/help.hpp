// The text of --help, made from the commands' declarations.
#pragma once

#include "apps/cli/command.hpp"

namespace aprhost::app {

constexpr std::string_view kModelHelp =
    "MODEL is a model file, a folder, or a Hugging Face repository: ORG/REPO[@REVISION][/FILE], or its URL.\n"
    "In a repository of GGUF files, a suffix such as :Q8_0 picks one. -m MODEL and -hf ORG/REPO work too.\n";

struct CommandGroup {
  std::string_view title;
  std::vector<Command> commands;
};

// Every command, by task, with the usual ones first.
std::vector<CommandGroup> command_groups();

void print_help();
void print_help(const Command& command);

}  // namespace aprhost::app
