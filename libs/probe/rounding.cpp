#include "libs/probe/rounding.hpp"

#include <algorithm>
#include <cmath>

namespace aprhost::probe {

void RoundingInterpreter::multiply(const sdk::Tensor& weight, std::span<const float> x, std::span<float> y) {
  constexpr float kByteError = 0.5F / 127;  // Of the row's largest value.
  constexpr float kBf16Error = 0x1p-8F;
  const size_t depth = weight.row_values();
  seeded::Floats rounded = random_.floats(x.size());
  for (size_t first = 0; first < x.size(); first += depth) {
    const auto [least, most] = std::ranges::minmax(x.subspan(first, depth));
    const float step = weight.type().is_quantized() ? kByteError * std::max(-least, most) : 0;
    for (size_t i = first; i < first + depth; ++i)
      rounded[i] = x[i] + rounded[i] * (step + kBf16Error * std::abs(x[i]));
  }
  Interpreter::multiply(weight, rounded, y);
  const seeded::Floats errors = random_.floats(y.size(), kBf16Error);
  for (size_t i = 0; i < y.size(); ++i) y[i] += y[i] * errors[i];
}

}  // namespace aprhost::probe
