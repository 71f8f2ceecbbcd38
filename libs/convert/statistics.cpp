#include "libs/convert/statistics.hpp"

#include <algorithm>
#include <cmath>

namespace aprhost::convert {
namespace {

Statistics measure_one(const sdk::Tensor& tensor) {
  Statistics result;
  uint64_t count = 0;
  double origin =
      0;  // Sums are taken from the first value, so that a large mean does not swamp the variance.
  double sum = 0;
  double squares = 0;
  std::vector<float> values;
  for_each_piece(tensor, [&](uint64_t first_row, uint64_t row_count) {
    values.resize(row_count * tensor.row_values());
    tensor.decode(first_row, values);
    for (const double value : values) {
      if (!std::isfinite(value)) {
        ++(std::isnan(value) ? result.nan_count : result.infinity_count);
        continue;
      }
      if (count++ == 0) origin = result.minimum = result.maximum = value;
      result.minimum = std::min(result.minimum, value);
      result.maximum = std::max(result.maximum, value);
      result.zero_count += value == 0;
      sum += value - origin;
      squares += (value - origin) * (value - origin);
    }
  });
  if (count != 0) {
    const double shift = sum / count;
    result.mean = origin + shift;
    result.deviation = std::sqrt(std::max(squares / count - shift * shift, 0.0));
  }
  return result;
}

}  // namespace

std::vector<std::optional<Statistics>> measure(std::span<const sdk::Tensor> tensors,
                                               const Progress& progress) {
  std::vector<std::optional<Statistics>> results(tensors.size());
  for_each_tensor(tensors, "reading", progress, [&](size_t i) {
    if (tensors[i].type().decode != nullptr) results[i] = measure_one(tensors[i]);
  });
  return results;
}

}  // namespace aprhost::convert
