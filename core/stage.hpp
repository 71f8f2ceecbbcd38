// Runs a stage plugin on a container.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "aprhost/sdk/stage.hpp"
#include "core/registry.hpp"

namespace aprhost::core {

// The dialect that the stage's input must have; empty if any will do.
std::string stage_dialect(const Registry& registry, std::string_view id);

// Returns at once: changed tensors compute their rows on every read, from any number of threads, so read each
// row once and in parallel. The result keeps the input alive. Throws kBadArgument for an unknown stage or
// option, or for an input in another dialect than the stage needs.
sdk::StageResult apply_stage(const Registry& registry, std::string_view id, sdk::Container input,
                             const std::vector<sdk::StageOption>& options = {});

}  // namespace aprhost::core
