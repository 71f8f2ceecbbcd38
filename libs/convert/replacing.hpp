// What an output must never take the place of. Each function throws kCheckFailed.
#pragma once

#include <string>

#include "core/model_file.hpp"

namespace aprhost::convert {

void require_source_elsewhere(const std::string& source, const std::string& output);

// Replacing a folder removes all that is in it, so it may hold nothing but a model.
void require_only_a_model(const core::Registry& registry, const std::string& folder,
                          const sdk::Container& coming);

}  // namespace aprhost::convert
