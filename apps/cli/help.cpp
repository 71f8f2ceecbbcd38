#include "apps/cli/help.hpp"

#include <algorithm>

#include "apps/cli/command_line.hpp"
#include "apps/cli/io.hpp"

namespace aprhost::app {
namespace {

void print_options(std::string_view title, const Options& options) {
  if (options.empty()) return;
  Rows rows;
  for (const Option& option : options) {
    const size_t comma = option.names.find(',');
    const std::string short_form =
        comma == std::string_view::npos ? "    " : sdk::concat('-', option.names.back(), ", ");
    rows.push_back(
        {sdk::concat("  ", short_form, "--", option.names.substr(0, comma), ' ', option.value_name),
         std::string(option.help)});
  }
  print(sdk::concat('\n', title, ":\n"));
  print_table(rows);
}

}  // namespace

std::vector<CommandGroup> command_groups() {
  const std::pair<std::string_view, std::vector<std::string_view>> tasks[] = {
      {"Use a model", {"run", "chat", "serve"}},
      {"Download and convert", {"pull", "list", "convert"}},
      {"Look inside a model", {"inspect", "tensors", "tokenize", "manifest"}},
      {"Check and measure", {"validate", "qa", "bench", "perplexity", "diff", "trace"}},
      {"Work with plugins", {"plugins", "conform"}}};
  std::vector<Command> rest = commands();
  std::vector<CommandGroup> groups;
  for (const auto& [title, names] : tasks) {
    CommandGroup& group = groups.emplace_back(CommandGroup{title, {}});
    for (const std::string_view name : names) {
      const auto command = std::ranges::find(rest, name, &Command::name);
      if (command == rest.end()) continue;
      group.commands.push_back(std::move(*command));
      rest.erase(command);
    }
  }
  groups.push_back({"Other commands", std::move(rest)});
  return groups;
}

void print_help() {
  print("Usage: aprhost [OPTIONS] COMMAND ...\n\nRuns, serves, converts and checks language models.\n");
  const std::vector<CommandGroup> groups = command_groups();
  size_t width = 0;
  for (const Command& command : commands()) width = std::max(width, command.name.size());
  for (const CommandGroup& group : groups) {
    print(sdk::concat('\n', group.title, ":\n"));
    for (const Command& command : group.commands)
      print(sdk::concat("  ", command.name, std::string(width + 2 - command.name.size(), ' '),
                        command.summary, '\n'));
  }
  print_options("Options", global_options());
  print(sdk::concat('\n', kModelHelp, "\nExamples:\n"));
  for (const Command& command : groups.front().commands)
    print(sdk::concat("  ", command.examples.front(), '\n'));
  print("\nSee 'aprhost help COMMAND' for its options and more examples.\n");
}

void print_help(const Command& command) {
  print(sdk::concat("Usage: aprhost ", command.name, " [OPTIONS] ", sdk::join(command.operands, " "), "\n\n",
                    command.summary, ".\n"));
  print_options("Options", command.options);
  print_options("Options of every command", global_options());
  print(sdk::concat('\n', kModelHelp, "\nExamples:\n  ", sdk::join(command.examples, "\n  "), '\n'));
}

}  // namespace aprhost::app
