// Opens a file or folder with the format plugin that recognises its content.
#pragma once

#include <string>
#include <vector>

#include "aprhost/sdk/container.hpp"
#include "core/registry.hpp"

namespace aprhost::core {

struct ModelFile {
  // Every error names the path.
  static ModelFile open(const Registry& registry, const std::string& path);

  // The same model with tensors that can be read even if they are damaged, for the tools that look for
  // damage.
  ModelFile unchecked() const;

  std::string path;
  std::string format;  // The plugin's id.
  // Its tensors are checked as they are read; see core/checked_tensors.hpp.
  sdk::Container container;
  std::vector<sdk::Tensor> unchecked_tensors;
};

}  // namespace aprhost::core
