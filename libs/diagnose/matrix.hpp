// Fifteen points for each backend and format.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "libs/diagnose/gates.hpp"

namespace aprhost::diagnose {

struct MatrixCheck {
  std::string name;
  uint32_t points;
  Outcome outcome;
  std::string message;
};

struct MatrixCell {
  uint32_t points(Outcome outcome) const;

  std::string backend;
  std::string format;
  std::vector<MatrixCheck> checks;
};

struct MatrixOptions {
  engine::BackendChoice backend;  // With a name or `gpu_only`, other backends are left out.
  LoadOptions load;
  std::vector<std::string> formats;
  std::map<std::string, core::ModelFile> files;  // By format. For the others the model is converted.
  std::string work_folder;  // Holds one converted file at a time, in a folder of its own.
  convert::Progress progress;
  // What it gives lives for as long as a conversion has files on disk.
  std::function<std::shared_ptr<void>()> guard = [] { return nullptr; };
};

// By format, then by backend. A backend without a device has its points skipped.
std::vector<MatrixCell> run_matrix(const core::Registry& registry, const core::ModelFile& file,
                                   const MatrixOptions& options);

}  // namespace aprhost::diagnose
