#include "plugins/backends/cuda/spans.hpp"

#include <algorithm>

namespace aprhost::cuda {

// Alone in its span, a row gives the tensor cores the same operands in every batch.
SpanCutter::SpanCutter(const aprh_limits& limits) : span_rows_(limits.reproducible ? 1 : kSpanRows) {
  spans_.reserve(limits.max_rows);
}

Cut SpanCutter::cut(const aprh_batch& batch) {
  Cut made = {};
  spans_.clear();
  for (uint32_t row = 0; row < batch.row_count; ++row) {
    if (row == 0 || batch.sequences[row] != batch.sequences[row - 1] || spans_.back().row_count == span_rows_)
      spans_.push_back({row, 0});
    made.longest_span = std::max(made.longest_span, ++spans_.back().row_count);
  }
  made.span_count = spans_.size();
  return made;
}

}  // namespace aprhost::cuda
