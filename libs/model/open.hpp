// Opening a model together with what lies beside it: a manifest's settings, and an adapter.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/model_file.hpp"

namespace aprhost::model {

enum class Use {
  kRun,
  kTensors,  // They are converted or compared, which an adapter's own file may be too.
  kLook,     // The files are only described, so an adapter is mentioned and never refused.
};

struct OpenOptions {
  std::optional<std::string> manifest = {};        // In place of the one beside the model.
  bool no_lora = false;                            // An adapter in the model's folder is left aside.
  std::vector<std::string> applied_adapters = {};  // Folders of the adapters that the caller will merge.
  Use use = Use::kRun;
};

// As ModelFile::open, with the manifest's settings written into the container. Throws kCannotLoad if the path
// is an adapter, or holds one that nothing will apply.
core::ModelFile open(const core::Registry& registry, const std::string& path, const OpenOptions& options);

}  // namespace aprhost::model
