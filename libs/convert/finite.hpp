// Keeps NaN and infinity out of an output. The tensors are changed so that reading one throws kCheckFailed.
#pragma once

#include <string>

#include "aprhost/sdk/container.hpp"

namespace aprhost::convert {

// For a source's weights. Blocks are left alone, since decoding them would cost more than copying them.
void require_finite_floats(sdk::Container& source);

// For what a stage has `made`. An infinity that it was `given` in the same place passes: a mask may hold one.
void require_finite(const std::string& stage, const sdk::Container& given, sdk::Container& made);

}  // namespace aprhost::convert
