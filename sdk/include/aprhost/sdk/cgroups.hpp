// The control groups whose limits bind this process.
#pragma once

#include <fstream>
#include <string>
#include <vector>

namespace aprhost::sdk {

struct Cgroup {
  std::string folder;
  bool version_2;
};

// This process's group for a controller such as "cpu" or "memory", and every group above it. In a container
// only some of the folders exist. `root` is put in front of /proc and /sys.
inline std::vector<Cgroup> cgroups_of(const std::string& controller, const std::string& root = "") {
  std::vector<Cgroup> found;
  std::ifstream groups(root + "/proc/self/cgroup");
  const std::string wanted = "," + controller + ",";
  // Each line is "ID:CONTROLLERS:PATH".
  for (std::string id, controllers, path;
       getline(groups, id, ':') && getline(groups, controllers, ':') && getline(groups, path);) {
    const bool version_2 = controllers.empty();
    if (!version_2 && ("," + controllers + ",").find(wanted) == std::string::npos) continue;
    std::string mount = root + "/sys/fs/cgroup";
    if (!version_2) mount.append("/").append(controller);
    path += '/';
    for (size_t end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1))
      found.push_back({mount + path.substr(0, end), version_2});
  }
  return found;
}

}  // namespace aprhost::sdk
