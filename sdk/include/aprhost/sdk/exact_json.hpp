// JSON whose integers keep all their digits. Link aprhost::sdk_json.
#pragma once

#include "aprhost/sdk/json.hpp"

namespace aprhost::sdk {

// As parse_json, but an integer that does not fit in 64 bits becomes a binary value that holds its text.
Json parse_exact_json(std::string_view text);

}  // namespace aprhost::sdk
