// The model that a local path means.
#pragma once

#include <string>

namespace aprhost::hub {

// The path itself, but for a folder without SafeTensors weights: its one GGUF or APR file, or with
// FOLDER:TYPE the GGUF of that type. Throws kBadArgument if several fit, and kNotFound if there is no such
// path.
std::string local_model(const std::string& name);

}  // namespace aprhost::hub
