// Asking the loader about a model before its weights are downloaded.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/registry.hpp"
#include "libs/hub/preview.hpp"

namespace aprhost::hub {

// Why the loader would refuse the model as unsupported. Empty if it would not, if the settings and headers do
// not tell, or if the model has one of `copied_dialects`, and so need not be loaded.
std::optional<std::string> find_obstacle(const core::Registry& registry, Preview& preview,
                                         const std::vector<std::string>& copied_dialects = {});

// Whether the download is long enough for a warning or a closer look to save anything.
inline bool is_long_download(const Preview& preview) { return preview.missing_bytes() >= 16 << 20; }

}  // namespace aprhost::hub
