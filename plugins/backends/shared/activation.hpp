// Data only, so that code for any instruction set can include it.
#pragma once

#include <cstdint>

namespace aprhost::backends {

enum class Activation : uint8_t { kNone, kSilu, kGeluTanh };

}  // namespace aprhost::backends
