// Where the 11 bits of f16 are too few.
#pragma once

#include "aprhost/sdk/graph.hpp"

namespace aprhost::sdk {

// Whether each layer can multiply the error of the one before. Then a product with float weights must not
// round its factors to f16.
bool amplifies_errors(const Graph& graph);

// Whether an attention node needs float32 for the keys and values in the cache that it reads, and for its
// queries and shares. Reads the keys' bias.
bool needs_f32_cache(const Graph& graph, const Node& attention);

}  // namespace aprhost::sdk
