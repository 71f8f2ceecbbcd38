// Reading and writing the JSON of a request. A template prints integers of any length, so those of the
// conversation keep their digits, in the form that sdk::parse_exact_json gives them.
#pragma once

#include <string>
#include <string_view>

#include "aprhost/sdk/json.hpp"

namespace aprhost::chat {

// For an object or an array of messages. Members that reach no template are read as by sdk::parse_json.
sdk::Json parse_request(std::string_view text);
// For a request or any part of it. Unless it is indented, it has no spaces or line breaks of its own.
std::string dump_request(const sdk::Json& request, bool indented = true);

}  // namespace aprhost::chat
