// Cuts a batch into the pieces that the kernels of attention take.
#pragma once

#include <compare>
#include <span>
#include <vector>

#include "plugins/backends/cuda/kernels/attention.hpp"

namespace aprhost::cuda {

// All that the launches know of the pieces.
struct Cut {
  uint32_t span_count;
  uint32_t longest_span;

  auto operator<=>(const Cut&) const = default;  // NOLINT(modernize-use-nullptr): the 0 is no pointer.
};

class SpanCutter {
 public:
  explicit SpanCutter(const aprh_limits& limits);

  Cut cut(const aprh_batch& batch);
  // Of the last batch. There are no more than it has rows.
  std::span<const Span> spans() const { return spans_; }

 private:
  uint32_t span_rows_;  // The most in one span.
  std::vector<Span> spans_;
};

}  // namespace aprhost::cuda
