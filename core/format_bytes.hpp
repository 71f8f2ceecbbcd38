// A number of bytes as people read it.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>

#include "aprhost/sdk/error.hpp"

namespace aprhost::core {

// "512 B", "1.5 GiB".
inline std::string format_bytes(uint64_t byte_count) {
  if (byte_count < 1024) return sdk::concat(byte_count, " B");
  constexpr std::string_view kPrefixes = "KMGTPE";
  double amount = byte_count / 1024.0;
  size_t prefix = 0;
  for (; amount >= 1024; amount /= 1024) ++prefix;
  const auto tenths = static_cast<uint32_t>(std::nearbyint(amount * 10));
  return sdk::concat(tenths / 10, '.', tenths % 10, ' ', kPrefixes[prefix], "iB");
}

}  // namespace aprhost::core
