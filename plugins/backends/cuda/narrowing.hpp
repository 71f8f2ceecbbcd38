// Once the cache is written, only the rows that want logits go on, as a batch of their own. That spares a
// prompt most of its last layer, and all the layers that share another's cache.
#pragma once

#include <optional>
#include <vector>

#include "aprhost/abi/backend.h"
#include "plugins/backends/shared/plan.hpp"

namespace aprhost::cuda {

struct Narrowing {
  size_t stage;                            // The first that takes only those rows.
  std::vector<backends::ValueId> carried;  // Made before it for all rows, and read from it on.
};

// Nothing if no product would be spared. All angles count as made first.
std::optional<Narrowing> narrowing_of(const backends::Plan& plan);

class OutputBatch {
 public:
  explicit OutputBatch(const aprh_limits& limits);

  // The rows of `batch` that want logits, which borrows from `batch` and from this object. Nothing if they
  // are not much fewer, or if those of a sequence are not adjacent, as the rows of a batch must be.
  std::optional<aprh_batch> of(const aprh_batch& batch);

 private:
  std::vector<int32_t> tokens_;
  std::vector<uint32_t> positions_;
  std::vector<uint32_t> sequences_;
  std::vector<uint32_t> all_rows_;
};

}  // namespace aprhost::cuda
