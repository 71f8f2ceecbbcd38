// The man page and the completion script, made from the commands' declarations.
#include "apps/cli/command_line.hpp"
#include "apps/cli/help.hpp"
#include "apps/cli/io.hpp"
#include "aprhost/sdk/pieces.hpp"

namespace aprhost::app {
namespace {

using sdk::concat;

// "-p" and "--prompt"
std::vector<std::string> spellings(const Option& option) {
  const size_t comma = option.names.find(',');
  if (comma == std::string_view::npos) return {concat("--", option.names)};
  return {concat('-', option.names.back()), concat("--", option.names.substr(0, comma))};
}

// One line of text, which cannot be taken for a request.
std::string roff(std::string_view text) {
  constexpr std::pair<const char*, const char*> kEscapes[] = {
      {"\\", "\\e"}, {"-", "\\-"}, {"'", "\\(aq"}, {"\n", " "}};
  std::string line(text);
  for (const auto& escape : kEscapes) line = sdk::replace_all(line, escape.first, escape.second);
  return "\\&" + line;
}

std::string roff_options(const Options& options) {
  std::string text;
  for (const Option& option : options) {
    text += concat(".TP\n\\fB", roff(sdk::join(spellings(option))), "\\fR \\fI", roff(option.value_name),
                   "\\fR\n", roff(option.help), '\n');
  }
  return text;
}

std::string roff_command(const Command& command) {
  std::string text = concat(".SS ", roff(concat(command.name, ' ', sdk::join(command.operands, " "))), '\n',
                            roff(command.summary), ".\n", roff_options(command.options));
  for (const std::string_view example : command.examples)
    text += concat(".PP\n.EX\n", roff(example), "\n.EE\n");
  return text;
}

constexpr std::string_view kManualEnd = R"(.SH ENVIRONMENT
.TP
.B APRHOST_PLUGINS
Folders of plugins, between colons, in place of
.IR PREFIX/lib/aprhost/plugins .
.TP
.B APRHOST_HISTORY
The file that keeps what is typed in a chat, in place of
.IR ~/.local/state/aprhost/history .
If it is empty, none is kept.
.TP
.B APRHOST_NO_PINNING
If it is not empty, threads are not pinned to cores and memory is not placed on NUMA nodes.
.SH EXIT STATUS
)";

constexpr const char* kExitCodes[] = {"success",
                                      "another failure; for diff, the two differ",
                                      "bad arguments",
                                      "file not found",
                                      "a malformed, truncated or unknown file",
                                      "a check failed",
                                      "the model or a plugin could not be loaded",
                                      "an I/O error",
                                      "inference failed, or the prompt does not fit",
                                      "the requested backend is unavailable",
                                      "a network error",
                                      "not found on the hub"};
static_assert(std::size(kExitCodes) == APRH_NOT_ON_HUB + 1);

sdk::Status print_manual(const Invocation&) {
  std::string page =
      concat(".TH APRHOST 1 \"\" \"aprhost " APRHOST_VERSION "\"\n.ad l\n.nh\n",
             ".SH NAME\naprhost \\- run, convert and check language models\n",
             ".SH SYNOPSIS\n\\fBaprhost\\fR [\\fIOPTIONS\\fR] \\fICOMMAND\\fR ...\n",
             ".SH DESCRIPTION\nResults go to stdout, and all else to stderr.\n.PP\n", roff(kModelHelp),
             "\n.SH OPTIONS\n", roff_options(global_options()), ".SH COMMANDS\n");
  for (const CommandGroup& group : command_groups()) {
    for (const Command& command : group.commands) page += roff_command(command);
  }
  page += kManualEnd;
  for (size_t code = 0; code < std::size(kExitCodes); ++code)
    page += concat(".TP\n.B ", code, '\n', kExitCodes[code], '\n');
  print(concat(page, ".SH SEE ALSO\nThe pages in\n.IR PREFIX/share/doc/aprhost .\n"));
  return sdk::Status::kOk;
}

// Adds to the script's lists: all options, those that take a value, those whose value is a path, and the
// values of those that name them all, as --option=value.
std::string bash_options(const Options& options) {
  std::string all;
  std::string valued;
  std::string paths;
  std::string choices;
  for (const Option& option : options) {
    const std::string words = concat(sdk::join(spellings(option), " "), ' ');
    all += words;
    if (!option.value_name.empty()) valued += words;
    for (const char* kind : {"FILE", "DIR", "MODEL", "OTHER", "OUT", "PATH"}) {
      if (option.value_name.find(kind) != std::string_view::npos) paths += words;
    }
    if (option.value_name.find('|') == std::string_view::npos) continue;
    for (const std::string& spelling : spellings(option))
      choices += concat(spelling, '=', option.value_name, ' ');
  }
  return concat("options+='", all, "' valued+='", valued, "' paths+='", paths, "' choices+='", choices, "'");
}

constexpr std::string_view kScript = R"script(# bash completion for aprhost
_aprhost() {
  local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
  local options=' ' valued=' ' paths=' ' choices=' ' command= next='@FIRST@' i
  @GLOBAL@
  for ((i = 1; i < COMP_CWORD && ${#next} > 0; i++)); do
    if [[ $valued == *" ${COMP_WORDS[i]} "* ]]; then
      ((i++))
    elif [[ ${COMP_WORDS[i]} != -* && ${COMP_WORDS[i]} != help ]]; then
      command+=${command:+ }${COMP_WORDS[i]} next=
      case $command in
@CASES@      esac
    fi
  done
  COMPREPLY=()
  if [[ $valued == *" $previous "* ]]; then
    [[ $paths == *" $previous "* ]] || compopt +o default 2>/dev/null
    if [[ $choices =~ " $previous="([^ ]*) ]]; then
      mapfile -t COMPREPLY < <(compgen -W "${BASH_REMATCH[1]//|/ }" -- "$word")
    fi
  elif [[ $word == -* ]]; then
    mapfile -t COMPREPLY < <(compgen -W "$options" -- "$word")
  else
    mapfile -t COMPREPLY < <(compgen -W "$next" -- "$word")
  fi
  return 0
}
complete -o default -F _aprhost aprhost
)script";

sdk::Status print_completion(const Invocation&) {
  std::map<std::string_view, std::vector<std::string_view>> second_words;  // By the first.
  std::string cases;
  for (const Command& command : commands()) {
    const size_t space = command.name.find(' ');
    auto& seconds = second_words[command.name.substr(0, space)];
    if (space != std::string_view::npos) seconds.push_back(command.name.substr(space + 1));
    cases += concat("        '", command.name, "') ", bash_options(command.options), " ;;\n");
  }
  std::vector<std::string_view> first_words = {"help"};
  for (const auto& entry : second_words) {
    first_words.push_back(entry.first);
    if (!entry.second.empty())
      cases += concat("        ", entry.first, ") next='", sdk::join(entry.second, " "), "' ;;\n");
  }
  std::string script = sdk::replace_all(kScript, "@FIRST@", sdk::join(first_words, " "));
  script = sdk::replace_all(script, "@GLOBAL@", bash_options(global_options()));
  print(sdk::replace_all(script, "@CASES@", cases));
  return sdk::Status::kOk;
}

const Registration kManual([] {
  return Command{.name = "manual",
                 .summary = "Print the man page",
                 .examples = {"aprhost manual | man -l -"},
                 .run = print_manual};
});

const Registration kCompletion([] {
  return Command{.name = "completion",
                 .summary = "Print the completion script for bash",
                 .examples = {"aprhost completion > ~/.local/share/bash-completion/completions/aprhost"},
                 .run = print_completion};
});

}  // namespace
}  // namespace aprhost::app
