// The sizes of a model, and the bytes that its steps read.
#pragma once

#include <string>

#include "libs/model/network.hpp"

namespace aprhost::bench {

// JSON, with the fields of `Description` in bench/shapes.py.
std::string describe(const model::Network& network, uint32_t whole_layer_count);

}  // namespace aprhost::bench
