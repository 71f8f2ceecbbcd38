// Opens a model by the name that a user gives: a path, or a reference to the hub.
#pragma once

#include <string>
#include <vector>

#include "core/model_file.hpp"
#include "libs/hub/fetch.hpp"
#include "libs/model/open.hpp"

namespace aprhost::hub {

struct OpenOptions {
  // For the files, once they are on the disk. The other members concern only a model on the hub.
  model::OpenOptions local;
  // Without them, only the tokenizer and settings, unless one file holds everything.
  bool weights = true;
  // Refuses a model that the loader does not support before its weights are downloaded.
  bool must_run = true;
  // False if the model can be used without its own chat template, should that be out of reach.
  bool needs_template = true;
  // Also fetches README.md, if it can.
  bool card = false;
  // Those that the target of a conversion stores. A model in one of them can be copied even if it cannot run.
  std::vector<std::string> copied_dialects;
  bool offline = false;
  Progress progress = [](const std::string&, uint64_t, uint64_t) {};
};

core::ModelFile open_model(const core::Registry& registry, const std::string& name,
                           const OpenOptions& options = {});

}  // namespace aprhost::hub
