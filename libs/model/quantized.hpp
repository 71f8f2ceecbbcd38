// Quantizing while loading.
#pragma once

#include <string>

#include "core/registry.hpp"
#include "libs/model/network.hpp"

namespace aprhost::model {

// Throws kBadArgument unless the quantize stage knows this type.
void check_quantization(const core::Registry& registry, const std::string& type);

// The network with its float matrices as a conversion to `type` would store them. They are computed when a
// backend reads them, so no second copy is kept. Logs what became of them.
Network quantized(const core::Registry& registry, Network network, const std::string& type);

}  // namespace aprhost::model
