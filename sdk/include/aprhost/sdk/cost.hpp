// Saying what a graph would cost in memory. aprhost/abi/draft/cost.h states the contract.
#pragma once

#include "aprhost/abi/draft/cost.h"
#include "aprhost/sdk/backend.hpp"

namespace aprhost::sdk {

// The cost of an Interpreter.
aprh_cost interpreter_cost(const Graph& graph, const aprh_limits& limits);

// The table for the class that backend_api takes, if it also has:
//
//   aprh_cost cost(Graph graph, const aprh_limits& limits);
//
// The limits have no places, and `struct_size` is filled in here.
template <class Backend>
const aprh_cost_api* cost_api() {
  static constexpr aprh_cost_api kApi = {
      .struct_size = sizeof(aprh_cost_api),
      .cost = [](aprh_backend* backend, const aprh_graph* graph, const aprh_limits* given,
                 aprh_cost_sink* sink, aprh_error* error) {
        return guard(error, [&] {
          aprh_limits limits = complete(given);
          limits.page_count = limits.window_page_count = limits.state_count = 0;
          aprh_cost cost = unwrap<Backend>(backend).cost(Graph::from_abi(*graph), limits);
          cost.struct_size = sizeof cost;
          sink->append(sink->context, &cost);
        });
      }};
  return &kApi;
}

}  // namespace aprhost::sdk
