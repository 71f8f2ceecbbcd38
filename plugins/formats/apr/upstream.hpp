// What the apr tool and realizar can run.
//
// They compute one kind of network, and ignore the keys and tensors that they do not know. One of their
// loaders even takes an unknown type for f32 and a missing tensor for zeros. The magic is all that every one
// checks, so a file that they would get wrong has a magic of its own.
#pragma once

#include "aprhost/sdk/container.hpp"

namespace aprhost::formats::apr {

// Whether they read all of it rightly. Apr::obstacles says why not.
bool suits_upstream(const sdk::Container& container);

}  // namespace aprhost::formats::apr
