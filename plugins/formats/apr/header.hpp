// The first 64 bytes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace aprhost::formats::apr {

constexpr uint64_t kAlignment = 64;

struct Header {
  static constexpr uint64_t kBytes = 64;

  // Refuses by name the other layouts that share the extension, and the flags that change this one.
  static Header read(std::string_view file);
  // The magic is "APR\0" if the file is `for_upstream`, and else "APRH"; see upstream.hpp.
  std::string bytes(bool for_upstream) const;

  uint32_t tensor_count = 0;
  uint64_t metadata_offset = kBytes;
  uint32_t metadata_bytes = 0;
  uint64_t index_offset = 0;
  uint64_t data_offset = 0;
};

// CRC-32 of what `before` is the CRC-32 of, followed by `bytes`.
uint32_t checksum(std::string_view bytes, uint32_t before = 0);
// CRC-32 of two pieces, from that of each.
uint32_t combine_checksums(uint32_t first, uint32_t second, uint64_t second_bytes);

}  // namespace aprhost::formats::apr
