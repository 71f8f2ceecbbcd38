#pragma once

#include <optional>
#include <string>

namespace aprhost::sdk {

// The processors' worth of time that this process's cgroups allow it, rounded down but at least one. `root`
// is put in front of /proc and /sys.
std::optional<unsigned> cpu_quota(const std::string& root);

}  // namespace aprhost::sdk
