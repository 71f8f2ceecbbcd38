// Cuts a batch into the pieces that the kernels of attention take.
#pragma once

#include <compare>
#include <vector>

#include "plugins/backends/cuda/kernels/attention/attention.hpp"

namespace aprhost::cuda {

// All that the launches know of the pieces. Single rows come first, and the deep ones first among them.
struct Cut {
  uint32_t span_count;
  uint32_t single_count;
  uint32_t deep_count;  // They see so much more than the other single rows that they get their own launch.
  uint32_t longest_span;
  uint32_t span_depth;  // A power of two. No row of a longer span sees more positions.

  auto operator<=>(const Cut&) const = default;  // NOLINT(modernize-use-nullptr): the 0 is no pointer.
};

class SpanCutter {
 public:
  explicit SpanCutter(const aprh_limits& limits);

  Cut cut(const aprh_batch& batch);
  // Writes those of the last batch, which are no more than its `rows`.
  void write_spans(const Row* rows, Span* out) const;

 private:
  bool is_reproducible_;
  std::vector<Span> spans_;
};

}  // namespace aprhost::cuda
