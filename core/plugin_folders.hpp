// Where plugins are looked for when the user names no folder.
#pragma once

#include <string>
#include <vector>

namespace aprhost::core {

// What holds bin/ and lib/ of the installation or build that this code is in, wherever it has been moved.
std::string own_prefix();

// The folders of APRHOST_PLUGINS. Else the one that was installed or built with the program or shared library
// that holds this code, wherever the two have been moved. Never the current folder.
std::vector<std::string> default_plugin_folders();

}  // namespace aprhost::core
