// Chooses how each attention node stores its keys and values.
#pragma once

#include <array>
#include <map>

#include "aprhost/sdk/graph.hpp"

namespace aprhost::cuda {

// The kernels that fill the cache see two elements at a time, so they cannot scale each head by its own peak.
// The weights tell how large each channel is instead.
struct CacheFormat {
  // If f16 has too few bits, or too little range for all the channels, or its kernels too few registers.
  bool is_f32 = false;
  // The powers of two by which keys and values are multiplied before they are rounded to f16.
  std::array<float, 2> gains = {1, 1};
};

using CacheFormats = std::map<const sdk::Node*, CacheFormat>;

// For each attention node that has its own cache. Reads the weights that make the keys and values.
CacheFormats choose_cache_formats(const sdk::Graph& graph, unsigned thread_count);

}  // namespace aprhost::cuda
