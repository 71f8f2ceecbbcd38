// What is needed to hold a backend to the memory that it says a graph costs.
#pragma once

#include "core/backend.hpp"

namespace aprhost::conform {

// A small decoder with every kind of cache. `wrap` is applied to the matrices that make no keys or values.
// With a `scale` of 1, attention needs a float32 cache.
sdk::Graph graph_with_every_cache(float scale = 0.125F,
                                  const std::function<sdk::Tensor(sdk::Tensor)>& wrap = std::identity());

// Writes the first `count` places of every kind, whole.
void fill_places(core::Program& program, uint32_t count);

// This process's. The pages of files, such as a library's code, count only if asked for.
int64_t resident_bytes(bool with_files = false);

}  // namespace aprhost::conform
