// Floats to the stored blocks of a tensor type.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "aprhost/sdk/tensor_type.hpp"

namespace aprhost::quantize {

// The quantized types that `encode` can write, and the three float types.
std::vector<std::string_view> encodable_types();

// `values` fill whole blocks. Throws kCheckFailed if one is not finite or is too large for the type.
void encode(const sdk::TensorType& type, std::span<const float> values, std::byte* out);

// Throws kCheckFailed unless all values are finite and of a size that a weight can have.
void check_values(std::span<const float> values);

}  // namespace aprhost::quantize
