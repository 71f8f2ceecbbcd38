// Finds holes: the zeros that an interrupted download or copy leaves in a file of the right size.
//
// Padding, pruning and merges leave zeros too, but in whole rows and matrices, or in many rows alike. A hole
// knows nothing of rows. So a run of zeros is a hole if it is long and one of its ends cuts through dense
// values.
#pragma once

#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "aprhost/sdk/tensor.hpp"

namespace aprhost::core {

// Thread-safe. Both searches throw kCheckFailed, naming the tensors.
class HoleFinder {
 public:
  // In the order in which they are stored.
  explicit HoleFinder(std::vector<sdk::Tensor> tensors) : tensors_(std::move(tensors)) {}

  const std::vector<sdk::Tensor>& tensors() const { return tensors_; }

  // Looks at rows that were just read. It reads more only where they have zeros.
  void check(size_t index, uint64_t first_row, std::span<const std::byte> rows) const;
  // Looks at up to 1,024 rows, or 16 of a large stack of matrices, spread evenly over the tensor.
  void sample(size_t index) const;

 private:
  // Between two bytes of a tensor, or at one of its ends.
  struct Place {
    // NOLINTNEXTLINE(modernize-use-nullptr): it means the implied comparison with 0.
    auto operator<=>(const Place&) const = default;

    size_t tensor;
    uint64_t offset;
  };
  enum class Toward { kStart, kEnd };

  void judge(Place begin, Place end) const;
  Place follow_zeros(Place place, Toward direction) const;
  bool cuts_values(Place edge, Toward values, bool spans_layers) const;

  std::vector<sdk::Tensor> tensors_;
  mutable std::mutex mutex_;
  mutable std::map<Place, Place> legal_runs_;  // The start by the end, so that none is followed twice.
};

}  // namespace aprhost::core
