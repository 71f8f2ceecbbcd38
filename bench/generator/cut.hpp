// A model with fewer layers, in which every part has about the share of the work that it has in the whole.
#pragma once

#include <cstdint>

#include "libs/model/settings.hpp"

namespace aprhost::bench {

// The count is rounded up to whole repeats of the pattern of layers, and is at most that of `whole`. The
// vocabulary shrinks with it.
model::Settings cut(const model::Settings& whole, uint32_t layer_count);

}  // namespace aprhost::bench
