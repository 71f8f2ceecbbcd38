#include "apps/cli/command_line.hpp"

#include <algorithm>
#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>

#include "apps/cli/suggestions.hpp"

namespace aprhost::app {
namespace {

namespace po = boost::program_options;
using sdk::fail;
using sdk::Status;

// The index of the first argument that is neither a global option nor the value of one.
size_t skip_global_options(const std::vector<std::string>& arguments) {
  const Options globals = global_options();
  size_t i = 0;
  for (; i < arguments.size() && arguments[i].starts_with('-'); ++i) {
    i += std::ranges::any_of(globals, [&](const Option& option) {
      return !option.value_name.empty() && arguments[i] == sdk::concat("--", long_name(option));
    });
  }
  return std::min(i, arguments.size());
}

[[noreturn]] void refuse_word(std::string_view problem, const std::string& suggestion,
                              const Command* command) {
  fail(Status::kBadArgument, problem, suggestion, suggestion.ends_with('?') ? " See" : "; see", " 'aprhost ",
       command != nullptr ? command->name : "", command != nullptr ? " " : "", "--help'");
}

// Removes the command's one or two words from the arguments. The words "help" and "version" become options.
std::optional<Command> take_command(std::vector<std::string>& arguments) {
  auto word = arguments.begin() + skip_global_options(arguments);
  for (; word != arguments.end() && (*word == "help" || *word == "version"); ++word) word->insert(0, "--");
  if (word == arguments.end() || word->starts_with('-')) return std::nullopt;
  std::vector<std::string_view> longer;
  for (const Command& command : commands()) {
    const bool two_words = word + 1 != arguments.end() && command.name == sdk::concat(word[0], ' ', word[1]);
    if (two_words || command.name == *word) {
      arguments.erase(word, word + 1 + two_words);
      return command;
    }
    if (command.name.starts_with(*word + ' ')) longer.push_back(command.name);
  }
  if (longer.empty())
    refuse_word(sdk::concat("unknown command '", *word, "'"), suggest_command(*word), nullptr);
  if (std::ranges::count(arguments, "--help") + std::ranges::count(arguments, "-h") != 0) return std::nullopt;
  fail(Status::kBadArgument, "expected one of: ", sdk::join(longer));
}

// Takes an option and the word after it, which Boost refuses as a value if it looks like an option: -p -v.
std::vector<po::option> take_with_value(std::vector<std::string>& words, const Options& options) {
  if (std::ranges::count(options, "hf-repo", long_name) != 0) {
    if (words[0] == "-m") words[0] = "--model";
    if (words[0] == "-hf" || words[0] == "-hfr") words[0] = "--hf-repo";
  }
  if (is_misspelled_long_option(words[0], options)) throw po::unknown_option(words[0]);
  for (const Option& option : options) {
    const bool short_form =
        option.names != long_name(option) && words[0] == sdk::concat('-', option.names.back());
    if (words.size() < 2 || option.value_name.empty() ||
        !(short_form || words[0] == sdk::concat("--", long_name(option))))
      continue;
    const po::option taken(std::string(long_name(option)), {words[1]});
    words.erase(words.begin(), words.begin() + 2);
    return {taken};
  }
  return {};
}

// llama.cpp's ways to name the model, for a command that takes one first.
Options model_aliases(const Command& command) {
  const bool takes_model =
      !command.operands.empty() &&
      (command.operands[0] == "REF" || command.operands[0].find("MODEL") != std::string_view::npos);
  return takes_model ? Options{{"model", "MODEL"}, {"hf-repo", "REPO"}} : Options();
}

Invocation with_model_operand(std::vector<std::string> operands, Invocation::Values values) {
  const auto path = values.extract("model");
  const auto repository = values.extract("hf-repo");
  if (path && repository)
    fail(Status::kBadArgument, "give -m or -hf, not both; a file of a repository is ORG/REPO/FILE");
  if (path) operands.insert(operands.begin(), path.mapped()[0]);
  if (repository) {
    const std::string& name = repository.mapped()[0];
    operands.insert(operands.begin(), name.find("://") == std::string::npos ? "hf://" + name : name);
  }
  return {std::move(operands), std::move(values)};
}

Invocation parse_options(const std::vector<std::string>& arguments, const Options& options) {
  po::options_description known;
  for (const Option& option : options) {
    known.add_options()(std::string(option.names).c_str(), new po::untyped_value(option.value_name.empty()),
                        "");
  }
  // No abbreviations: a new option would change what they mean.
  const int style = po::command_line_style::unix_style & ~po::command_line_style::allow_guessing;
  std::vector<std::string> operands;
  Invocation::Values values;
  po::command_line_parser parser(arguments);
  parser.options(known).style(style).extra_style_parser(
      [&](std::vector<std::string>& words) { return take_with_value(words, options); });
  for (const po::option& given : parser.run().options) {
    if (given.position_key >= 0) {
      operands.push_back(given.value.front());
      continue;
    }
    std::vector<std::string>& texts = values[given.string_key];
    texts.push_back(given.value.empty() ? "" : given.value.front());
    if (texts.size() > 1 && !std::ranges::find(options, given.string_key, long_name)->repeatable) {
      fail(Status::kBadArgument, "--", given.string_key, " may be given only once");
    }
  }
  if (std::ranges::count(options, "hf-repo", long_name) != 0)
    return with_model_operand(std::move(operands), std::move(values));
  return {std::move(operands), std::move(values)};
}

void check_operands(const Command& command, const std::vector<std::string>& given) {
  const std::vector<std::string_view>& expected = command.operands;
  if (given.size() < expected.size() && !expected[given.size()].starts_with('[')) {
    fail(Status::kBadArgument, expected[given.size()], " is missing");
  }
  if (given.size() > expected.size() && (expected.empty() || !expected.back().ends_with("..."))) {
    fail(
        Status::kBadArgument, "unexpected argument '", given[expected.size()], "'",
        !expected.empty() && expected.back() == "[PROMPT]" ? "; a prompt of several words needs quotes" : "");
  }
}

}  // namespace

std::string_view long_name(const Option& option) { return option.names.substr(0, option.names.find(',')); }

void refuse_options(const Invocation& invocation, const Options& options, std::string_view reason) {
  for (const Option& option : options) {
    if (invocation.has(long_name(option))) fail(Status::kBadArgument, "--", long_name(option), ' ', reason);
  }
}

Options global_options() {
  return {{"plugins", "DIR",
           "search here for plugins, instead of APRHOST_PLUGINS or the program's own folder", true},
          {"add-plugins", "DIR", "search here too; these plugins outrank the others", true},
          {"verbose,v", "", "log details to stderr", true},
          {"help,h", "", "show this help", true},
          {"version", "", "show the version"}};
}

CommandLine CommandLine::parse(std::vector<std::string> arguments) {
  std::optional<Command> command = take_command(arguments);
  const Command* named = command ? &*command : nullptr;
  const Options options =
      global_options() + (command ? command->options + model_aliases(*command) : Options());
  try {
    Invocation invocation = parse_options(arguments, options);
    if (!invocation.has("help") && !invocation.has("version")) {
      if (!command) fail(Status::kBadArgument, "no command was given");
      check_operands(*command, invocation.operands());
    }
    return {std::move(command), std::move(invocation)};
  } catch (const po::unknown_option& error) {
    const std::string word = error.get_option_name();
    const bool is_text =
        word.find_first_of(" \n") < word.find('=') && std::ranges::count(options, "prompt", long_name) != 0;
    std::string suggestion = suggest_option(word, options);
    if (is_text && (suggestion.empty() || !word.starts_with("--")))
      suggestion = "; a prompt that starts with a dash goes after -p";
    refuse_word(sdk::concat("unknown option '", word, "'"), suggestion, named);
  } catch (const po::error& error) {
    refuse_word(error.what(), "", named);
  } catch (const sdk::Error& error) {
    refuse_word(error.what(), "", named);
  }
}

}  // namespace aprhost::app
