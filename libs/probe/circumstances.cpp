#include "libs/probe/circumstances.hpp"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "aprhost/sdk/error.hpp"

namespace aprhost::probe {
namespace {

// The processor's model and extensions; the kernel, with its drivers; and the names of the libraries, which
// stand for the drivers of a plugin that does not name its own or has not been asked yet.
constexpr const char* kSystemFiles[] = {"/sys/devices/system/cpu/modalias", "/proc/version",
                                        "/etc/ld.so.cache"};
constexpr std::string_view kSteering[] = {"APRHOST_", "CUDA_", "VK_", "MESA_", "RADV_", "LD_"};
constexpr std::string_view kNotSteering[] = {"APRHOST_PROBE=",   "APRHOST_PROBE_",   "APRHOST_PLUGINS=",
                                             "APRHOST_HISTORY=", "APRHOST_API_KEY=", "APRHOST_ADMIN_KEY="};

}  // namespace

std::string circumstances() {
  static const std::string kSystem = [] {
    std::ostringstream all;
    for (const char* path : kSystemFiles) {
      all << std::ifstream(path).rdbuf();
      all.clear();
    }
    return sdk::concat(APRHOST_VERSION " ", std::hash<std::string_view>()(all.view()), '\n');
  }();
  std::set<std::string_view> variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const auto begins = [variable = std::string_view(*entry)](std::string_view start) {
      return variable.starts_with(start);
    };
    if (std::ranges::any_of(kSteering, begins) && std::ranges::none_of(kNotSteering, begins))
      variables.insert(*entry);
  }
  return kSystem + sdk::join(variables, "\n");
}

std::string identity_of(const core::PluginManifest& plugin) {
  std::error_code missing;  // Loading it says so.
  return sdk::concat(
      plugin.library_path, ' ', plugin.version, ' ', std::filesystem::file_size(plugin.library_path, missing),
      ' ', std::filesystem::last_write_time(plugin.library_path, missing).time_since_epoch().count());
}

}  // namespace aprhost::probe
