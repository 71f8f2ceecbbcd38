// The options of the C interface. Their JSON has the names of the structs' members.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "aprhost/aprhost.hpp"

namespace aprhost::api {

// Both throw a BadField, also for an unknown member.
LoadOptions read_load_options(const nlohmann::ordered_json& json);
ConvertOptions read_convert_options(const nlohmann::ordered_json& json);

}  // namespace aprhost::api
