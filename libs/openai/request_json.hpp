// Reading and writing the JSON of a request. A template prints integers of any length, so those of the
// conversation keep their digits, as do those of a schema, in the form that sdk::parse_exact_json gives them.
#pragma once

#include <string>
#include <string_view>

#include "aprhost/sdk/json.hpp"

namespace aprhost::openai {

// For an object or an array of messages. Members that reach no template are read as by sdk::parse_json.
sdk::Json parse_request(std::string_view text);
// For a request or any part of it. Unless it is indented, it has no spaces or line breaks of its own.
std::string dump_request(const sdk::Json& request, bool indented = true);
// On one line, also for clients that end a line at U+0085, U+2028 or U+2029, as Python's do. Bytes that are
// not UTF-8, which an error may quote, become U+FFFD.
std::string json_text(const sdk::Json& document);

}  // namespace aprhost::openai
