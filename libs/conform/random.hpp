// The checks' seeded data.
#pragma once

#include "libs/seeded/random.hpp"

namespace aprhost::conform {

using seeded::Floats;
using seeded::kWeightTypes;
using seeded::lazy;
using seeded::Random;
using seeded::stacked;

}  // namespace aprhost::conform
