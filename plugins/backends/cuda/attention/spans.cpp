#include "plugins/backends/cuda/attention/spans.hpp"

#include <algorithm>
#include <bit>
#include <span>
#include <tuple>

namespace aprhost::cuda {
namespace {

// The queries of so many rows fill blocks of 64, 128 or 192.
constexpr uint32_t kSpanRows = 384;
// A few rows of a sequence go one by one, and so end sooner, while they see no more positions together.
constexpr uint32_t kFewRows = 16;
constexpr uint32_t kFewRowsPositions = 32768;
constexpr uint32_t kLeastDeepPosition = 2048;

}  // namespace

SpanCutter::SpanCutter(const aprh_limits& limits) : is_reproducible_(limits.reproducible != 0) {
  spans_.reserve(limits.max_rows);
}

Cut SpanCutter::cut(const aprh_batch& batch) {
  Cut made = {};
  spans_.clear();
  for (uint32_t first = 0, end = 1; first < batch.row_count; first = end++) {
    while (end < batch.row_count && batch.sequences[end] == batch.sequences[first]) ++end;
    const bool are_few =
        end - first <= kFewRows && batch.positions[end - 1] < kFewRowsPositions / (end - first);
    // Alone, a row gives the tensor cores the same operands in every batch.
    const uint32_t step = is_reproducible_ || are_few ? 1 : kSpanRows;
    for (uint32_t row = first; row < end; row += step)
      spans_.push_back({row, at_most(end - row, step), batch.positions[row], batch.positions[first]});
  }
  // The most work starts first.
  std::ranges::sort(spans_, {}, [](const Span& span) {
    return std::tuple(span.row_count > 1, ~(span.position + span.row_count), span.first_row);
  });

  uint64_t single_positions = 0;
  for (const Span& span : spans_) {
    made.longest_span = std::max(made.longest_span, span.row_count);
    if (span.row_count > 1) {
      made.span_depth =
          std::max(made.span_depth, std::bit_ceil(std::min(span.position + span.row_count, 1U << 31)));
    } else {
      ++made.single_count;
      single_positions += span.position;
    }
  }
  made.span_count = spans_.size();
  made.deep_count = std::ranges::count_if(std::span(spans_).first(made.single_count), [&](const Span& span) {
    return span.position >= kLeastDeepPosition &&
           uint64_t{span.position} * made.single_count > 3 * single_positions;
  });
  return made;
}

void SpanCutter::write_spans(const Row* rows, Span* out) const {
  for (Span span : spans_) {
    std::ranges::copy(rows[span.first_row].tables, span.tables);
    *out++ = span;
  }
}

}  // namespace aprhost::cuda
