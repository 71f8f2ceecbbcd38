// The fields that make a chat's prompt.
#pragma once

#include "apps/server/openai/fields.hpp"
#include "apps/server/served_model.hpp"

namespace aprhost::server {

// Throws an Error also if the chat template would leave out a message or ignore a variable.
chat::Turn read_turn(Fields& fields, const ServedModel& model);

}  // namespace aprhost::server
