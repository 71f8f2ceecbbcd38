// JSON from files, with limits. Optional: link aprhost::sdk_json, which needs nlohmann-json.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

namespace aprhost::sdk {

using Json = nlohmann::ordered_json;

constexpr size_t kMaxJsonDepth = 128;

// Skips a byte order mark. Takes linear time, also for an object with many keys; of repeated keys the last
// counts. Throws kMalformed, with the line and column.
Json parse_json(std::string_view text);

}  // namespace aprhost::sdk
