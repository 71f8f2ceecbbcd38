// Where a model's manifest lies, and the network's settings that it may supply.
#pragma once

#include <string>

namespace aprhost::core {

// The manifest that applies to a model unless another is named. It need not exist.
std::string usual_manifest_path(const std::string& model_path);

// The table [model.settings] as a JSON object, which is empty if there is none. Errors name the file.
std::string read_manifest_settings(const std::string& path);

}  // namespace aprhost::core
