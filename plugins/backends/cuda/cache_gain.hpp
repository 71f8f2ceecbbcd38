// Fits keys and values into the range of f16.
#pragma once

#include "aprhost/sdk/graph.hpp"

namespace aprhost::cuda {

// The power of two by which to multiply the results of a node before they are rounded to f16. It is one
// unless the weights that make them are unusually large or small. The kernels that fill the cache see two
// elements at a time, so they cannot scale each head by its own peak.
float cache_gain(const sdk::Graph& graph, uint32_t node);

}  // namespace aprhost::cuda
