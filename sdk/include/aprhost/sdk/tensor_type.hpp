// Tensor types, by the names that cross the ABI.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace aprhost::sdk {

// One object exists per type in each library, so types compare by address.
struct TensorType {
  std::string_view name;
  uint32_t block_values;
  uint32_t block_bytes;
  // Writes whole blocks as floats; `blocks` may be unaligned. Null for a type that can be listed and
  // copied but not computed with, such as "i64" or "iq2_xs".
  void (*decode)(const std::byte* blocks, std::span<float> out);

  bool is_quantized() const { return block_values > 1; }
  uint64_t bytes(uint64_t value_count) const { return value_count / block_values * block_bytes; }
};

std::span<const TensorType> tensor_types();

// Throws for an unknown name.
const TensorType& tensor_type(std::string_view name);

}  // namespace aprhost::sdk
