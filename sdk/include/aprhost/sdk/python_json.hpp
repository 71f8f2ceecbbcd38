// JSON as Python's json module writes it, which is how a model's settings are saved. Link aprhost::sdk_json.
#pragma once

#include "aprhost/sdk/json.hpp"

namespace aprhost::sdk {

// As parse_json, but Infinity and -Infinity are read as the largest numbers, and NaN as null.
Json parse_python_json(std::string_view text);

}  // namespace aprhost::sdk
