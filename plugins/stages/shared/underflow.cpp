#include "plugins/stages/shared/underflow.hpp"

#include <algorithm>
#include <vector>

namespace aprhost::stages {

bool underflows(const sdk::Tensor& tensor, const sdk::TensorType& type) {
  // Small f16 numbers are 2^-24 apart. At this RMS that leaves a value 8 bits, as bf16 has, and makes the
  // scale of a q8_0 block, the finest there is, about a tenth too large.
  constexpr double kLeastRms = 0x1p-16;
  constexpr uint64_t kMostPieceValues = 1 << 20;
  const bool has_f16_range = type.name == "f16" || type.is_quantized();
  if (!has_f16_range || tensor.type().decode == nullptr) return false;

  const double enough = kLeastRms * kLeastRms * tensor.value_count();
  double squares = 0;
  std::vector<float> values;
  // The host takes a read of one row for a lookup in a table, and first checks the rest of that.
  for (uint64_t first = 0, step = 2; first < tensor.row_count() && squares < enough;) {
    const uint64_t count = std::min(step, tensor.row_count() - first);
    values.resize(count * tensor.row_values());
    tensor.decode(first, values);
    for (const double value : values) squares += value * value;
    first += count;
    if (values.size() < kMostPieceValues) step *= 2;
  }
  return squares > 0 && squares < enough;
}

}  // namespace aprhost::stages
