// Keeps NaN and infinity out of an output. The tensors are changed so that reading one throws kCheckFailed.
#pragma once

#include <string>

#include "aprhost/sdk/container.hpp"
#include "libs/model/settings.hpp"

namespace aprhost::convert {

// For the weights of a source's text model. An encoder beside it may hold infinities, as bounds that clip
// nothing.
void require_finite_weights(sdk::Container& source, const model::Settings& settings);

// For what a stage has `made`. An infinity that it was `given` in the same place passes: a mask may hold one.
void require_finite(const std::string& stage, const sdk::Container& given, sdk::Container& made);

}  // namespace aprhost::convert
