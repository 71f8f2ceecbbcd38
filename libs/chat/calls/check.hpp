// Checks a finished reply, since a constraint may be looser than its schemas.
#pragma once

#include <span>

#include "libs/chat/assistant.hpp"
#include "libs/chat/calls/functions.hpp"

namespace aprhost::chat {

// For Turn::find_fault. Null if nothing is to be checked. Throws as grammar::Validator does.
FaultFinder fault_finder(std::span<const Function> functions, const ReplyRules& rules);

}  // namespace aprhost::chat
