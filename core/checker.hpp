// Matches a model's manifest with those of the tokenizer plugins, from data alone. It checks compatibility:
// it is not a sandbox.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/model_manifest.hpp"
#include "core/registry.hpp"

namespace aprhost::core {

struct Verdict {
  const PluginManifest* plugin;
  bool usable;
  std::string reason;
};

// Borrows the registry.
class Checker {
 public:
  Checker(const Registry& registry, const ModelManifest& model);

  // One for each tokenizer plugin. At most one is usable.
  std::span<const Verdict> verdicts() const { return verdicts_; }
  // For the usable plugin. Throws kCheckFailed if there is none, naming what is needed and installed.
  Permit permit() const;

 private:
  std::vector<Verdict> verdicts_;
  std::string refusal_;
};

}  // namespace aprhost::core
