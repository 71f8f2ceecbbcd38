// Which other programs can use an output.
#pragma once

#include <string>
#include <vector>

#include "libs/convert/target.hpp"

namespace aprhost::convert {

std::vector<sdk::Tensor> unportable_tensors(const sdk::Container& container, const Target& target);

// A sentence for each reason why the target's usual readers would refuse this model, or run it wrongly.
// `has_tables` says that aprhost can run it.
std::vector<std::string> find_obstacles(const sdk::Container& container, const Target& target,
                                        bool has_tables);

}  // namespace aprhost::convert
