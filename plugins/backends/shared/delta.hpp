// What a stage of gated_delta may take in besides the rule itself.
#pragma once

#include <cstdint>

namespace aprhost::backends {

constexpr uint32_t kDeltaTaps = 4;        // Of the convolution before it.
constexpr uint32_t kDeltaNormSize = 128;  // The largest head whose norm and gate follow it.

}  // namespace aprhost::backends
