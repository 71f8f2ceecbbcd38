// A conversation in the terminal.
#pragma once

#include "apps/cli/command.hpp"

namespace aprhost::app {

// Until /exit or the end of the input. On a terminal a turn that fails is reported and the chat goes on; with
// piped input it ends the program, since the later turns were written for another conversation.
sdk::Status converse(const Invocation& invocation);

}  // namespace aprhost::app
