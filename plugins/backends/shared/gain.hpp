// Rows are multiplied by a power of two before they are rounded to f16, so that none overflows or vanishes.
#pragma once

#include <cstdint>

namespace aprhost::backends {

// The bits of the power of two that brings a magnitude, given by its bits, to between 2^14 and 2^15.
constexpr uint32_t gain_bits(uint32_t magnitude_bits) {
  const uint32_t exponent = magnitude_bits >> 23;
  return (268 - (exponent < 32 ? 32 : exponent > 254 ? 254 : exponent)) << 23;
}

}  // namespace aprhost::backends
