// The one builder that turns every architecture into a graph.
#pragma once

#include "aprhost/sdk/graph.hpp"
#include "libs/model/network.hpp"

namespace aprhost::model {

// `context_tokens` is the longest sequence that the graph will see. It changes no result: it only
// leaves out the long factors of LongRoPE where no sequence can need them.
sdk::Graph build_graph(const Network& network, uint32_t context_tokens);

}  // namespace aprhost::model
