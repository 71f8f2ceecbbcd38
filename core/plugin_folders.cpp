#include "core/plugin_folders.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <filesystem>
#include <sstream>

namespace aprhost::core {
namespace {

namespace fs = std::filesystem;

fs::path own_file() noexcept {
  Dl_info info;
  link_map* module = nullptr;
  ::dladdr1(reinterpret_cast<void*>(&own_file), &info, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP);
  std::error_code ignored;  // Then no plugins are found, and the message says where it looked.
  return fs::canonical(module != nullptr && *module->l_name != 0 ? module->l_name : "/proc/self/exe",
                       ignored);
}

// Found while loading, since a library's name may be relative to the folder that was current then.
const fs::path kOwnFile = own_file();

}  // namespace

std::string own_prefix() { return "/" / kOwnFile.parent_path().parent_path(); }

std::vector<std::string> default_plugin_folders() {
  std::vector<std::string> folders;
  const char* variable = std::getenv("APRHOST_PLUGINS");
  std::istringstream list(variable != nullptr ? variable : "");
  for (std::string folder; getline(list, folder, ':');) {
    if (!folder.empty()) folders.push_back(folder);
  }
  if (!folders.empty()) return folders;

  const fs::path prefix = own_prefix();
  const fs::path installed = prefix / "lib/aprhost/plugins";
  const fs::path built = prefix / "plugins";
  std::error_code absent;
  return {!fs::exists(installed, absent) && fs::exists(built, absent) ? built : installed};
}

}  // namespace aprhost::core
