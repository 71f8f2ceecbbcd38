// What a user meant by a word that the command line does not have.
#pragma once

#include <string>
#include <string_view>

#include "apps/cli/command.hpp"

namespace aprhost::app {

// Each gives a clause to follow the refusal, such as "; did you mean 'serve'?", or nothing.
std::string suggest_command(std::string_view word);
// `word` has its dashes.
std::string suggest_option(std::string_view word, const Options& options);

// Whether a word with one dash is a name, such as -ngl or -temp, and not short options run together.
bool is_misspelled_long_option(std::string_view word, const Options& options);

}  // namespace aprhost::app
