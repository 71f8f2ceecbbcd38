// What a graph would cost in memory on one device, before it is compiled.
#pragma once

#include <array>
#include <string_view>

#include "aprhost/sdk/graph.hpp"
#include "core/registry.hpp"

namespace aprhost::core {

// Bytes of the device's memory, which for a CPU is the process's. aprhost/abi/draft/cost.h has the details.
struct MemoryCost {
  // All that does not depend on the numbers of places.
  uint64_t fixed_bytes() const { return weight_bytes + mapped_bytes + working_bytes; }
  // One page, window page or state slot, for all layers. Zero if the graph has no use for the kind.
  uint64_t bytes_of(sdk::CacheKind kind) const { return place_bytes[static_cast<size_t>(kind)]; }
  // The device cannot address more places than this, however much memory it has.
  uint32_t most_of(sdk::CacheKind kind) const { return max_places[static_cast<size_t>(kind)]; }
  // All the places of `limits`. A program takes at most this plus fixed_bytes().
  uint64_t cache_bytes(const aprh_limits& limits) const;

  uint64_t weight_bytes = 0;   // The program's own copies.
  uint64_t mapped_bytes = 0;   // Weights that steps read from the model's file.
  uint64_t working_bytes = 0;  // Activations, logits and scratch.
  std::array<uint64_t, 3> place_bytes = {};
  std::array<uint32_t, 3> max_places = {UINT32_MAX, UINT32_MAX, UINT32_MAX};
  // Now, with none of the above taken. UINT64_MAX if the system does not tell. What another program's lazy
  // cache has not yet taken counts as free.
  uint64_t free_bytes = 0;
  uint64_t page_cache_bytes = 0;  // What the host sets aside of that, for `mapped_bytes`.
  uint32_t preferred_rows = 0;    // Of a step of a long prompt. Zero if the backend does not say.
  bool cache_is_lazy = false;     // It takes memory only up to the highest place that was written.
  bool is_estimate = false;       // The backend does not say, so these are the host's cautious guesses.
};

// `name` is a backend's id, or "id:device". The numbers of places in `limits` are ignored. Throws what
// compiling would throw for a backend that cannot be opened, and perhaps for a graph that it cannot run, but
// not for one that does not fit.
MemoryCost memory_cost(const Registry& registry, std::string_view name, const sdk::Graph& graph,
                       aprh_limits limits);

}  // namespace aprhost::core
