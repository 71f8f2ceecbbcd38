// A backend may take another path when nobody asks for its intermediate values: a recorded graph, one
// submission, only some rows of logits, or only the best token. That is the path of every real run.
#pragma once

#include <span>
#include <string>

#include "core/backend.hpp"

namespace aprhost::diagnose {

// Feeds the tokens in the steps of `record`, which gave `observed`: [tokens, vocabulary]. Says how the
// results differ from those, or is empty.
std::string find_unobserved_fault(core::Program& program, std::span<const int32_t> tokens,
                                  size_t single_count, std::span<const float> observed);

}  // namespace aprhost::diagnose
