// The fields that make a chat's prompt.
#pragma once

#include "libs/openai/fields.hpp"
#include "libs/runtime/request.hpp"

namespace aprhost::openai {

// Sets `input` and `hints`, as read_request describes.
void read_conversation_fields(Fields& fields, runtime::Request& request);

}  // namespace aprhost::openai
