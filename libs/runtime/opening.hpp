// From the name that a user gives to a model's file.
#pragma once

#include <optional>
#include <string>

#include "libs/hub/opening.hpp"

namespace aprhost::runtime {

// As hub::open_model. The chat template in the file `template_path` replaces the model's.
core::ModelFile open_file(const core::Registry& registry, const std::string& name, hub::OpenOptions options,
                          const std::optional<std::string>& template_path = {});

}  // namespace aprhost::runtime
