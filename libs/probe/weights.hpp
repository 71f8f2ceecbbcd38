// Seeded weights for the probe's models.
#pragma once

#include "libs/probe/sketch.hpp"
#include "libs/seeded/random.hpp"

namespace aprhost::probe {

// `size` is the root of the mean square of its values.
sdk::Tensor matrix_of_size(seeded::Random& random, std::string_view type, uint64_t rows, uint64_t depth,
                           float size);

// The same sketch always gets the same values. Throws kCannotLoad if it is no valid graph.
sdk::Graph with_weights(const Sketch& sketch);

}  // namespace aprhost::probe
