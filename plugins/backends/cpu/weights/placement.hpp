// Tells the host which threads will read which weights, so that each NUMA node holds those of its own.
#pragma once

#include "plugins/backends/cpu/weights/weights.hpp"
#include "plugins/backends/shared/plan.hpp"

namespace aprhost::cpu {

// Once the packed matrices have their addresses, and before any is written.
void place_weights(const sdk::Graph& graph, const backends::Plan& plan, const Weights& weights,
                   unsigned thread_count);

}  // namespace aprhost::cpu
