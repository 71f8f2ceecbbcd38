// The text that a user gives a command: on the command line, in files, and through a pipe.
#pragma once

#include <optional>
#include <string>

#include "apps/cli/command.hpp"

namespace aprhost::app {

// --no-stdin, for every command that calls one of the functions below.
Options stdin_options();

enum class LineEnds { kAsTheyAre, kLineFeeds };

// `written`, then each --file, then standard input if that is a pipe or a file which nothing else has read,
// with a line break between them. Empty if there is no `written`, no --file, and no piped text.
std::optional<std::string> read_user_text(const Invocation& invocation,
                                          const std::optional<std::string>& written, LineEnds line_ends);

}  // namespace aprhost::app
