// The one builder that turns every architecture into a graph.
#pragma once

#include "aprhost/sdk/graph.hpp"
#include "libs/model/network.hpp"

namespace aprhost::model {

sdk::Graph build_graph(const Network& network);

}  // namespace aprhost::model
