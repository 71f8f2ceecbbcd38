// Files as other tools publish them, restated in the usual keys, names and layouts of their dialect.
#pragma once

#include <string>
#include <vector>

#include "aprhost/sdk/container.hpp"

namespace aprhost::model {

// Translates the layouts of Ollama and MLX, corrects the known mistakes of published files, and fills in the
// settings that their converters drop. Returns a line for each change; a second call changes nothing. Throws
// kMalformed, with the manifest lines that would help, if a dropped setting cannot be worked out.
//
// Settings::read and Network::read do this to a copy. A conversion does it to what it will write.
std::vector<std::string> mend(sdk::Container& container);

}  // namespace aprhost::model
