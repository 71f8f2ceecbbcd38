// Seeded weights for a network's settings.
//
// They are scaled so that each block adds about 1 to every value, and the embedding is as large as all those
// additions together. So rounding errors do not grow with the depth, and tokens stay different enough to
// spread over all the experts.
#pragma once

#include <string>

#include "core/registry.hpp"
#include "libs/model/network.hpp"

namespace aprhost::bench {

// `settings` are those of `whole`, or of a cut of it. The types are those that quantizing `whole` to `mix`
// gives, in the same shares. Rows are made when they are read, which needs `registry`.
model::Network seeded_network(const core::Registry& registry, const model::Settings& settings,
                              const model::Settings& whole, const std::string& mix);

}  // namespace aprhost::bench
