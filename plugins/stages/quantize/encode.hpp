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

// How much an error counts in each column of a matrix. By default, the same in all.
class Importance {
 public:
  Importance() = default;
  // For a matrix whose input is multiplied by `gains`, which multiply its errors too. A column with a small
  // gain counts like a typical one, since models often pair a small gain with large activations.
  explicit Importance(std::span<const float> gains);

  // For the search's span that starts at this value of the matrix; null by default.
  const float* from(size_t index) const { return factors_.empty() ? nullptr : &factors_[index % width_]; }

 private:
  size_t width_ = 0;
  std::vector<float> factors_;  // Go on past the row's end, as a span may.
};

// `values` are whole rows. Throws kCheckFailed if one is not finite or is too large for the type.
void encode(const sdk::TensorType& type, std::span<const float> values, const Importance& importance,
            std::byte* out);

// Throws kCheckFailed unless all values are finite and of a size that a weight can have.
void check_values(std::span<const float> values);

}  // namespace aprhost::quantize
