// From the name that a user gives to a model's file.
#pragma once

#include <string>

#include "libs/hub/opening.hpp"

namespace aprhost::runtime {

// As hub::open_model. If `template_path` is not empty, that file's chat template replaces the model's.
core::ModelFile open_file(const core::Registry& registry, const std::string& name, hub::OpenOptions options,
                          const std::string& template_path = {});

}  // namespace aprhost::runtime
