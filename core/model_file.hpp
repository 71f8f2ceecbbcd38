// Opens a file or folder with the format plugin that recognises its content.
#pragma once

#include <string>

#include "aprhost/sdk/container.hpp"
#include "core/registry.hpp"

namespace aprhost::core {

struct ModelFile {
  // Every error names the path.
  static ModelFile open(const Registry& registry, const std::string& path);

  std::string path;
  std::string format;  // The plugin's id.
  sdk::Container container;
};

}  // namespace aprhost::core
