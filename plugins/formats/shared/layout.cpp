#include "plugins/formats/shared/layout.hpp"

#include <algorithm>
#include <unordered_set>
#include <vector>

#include "aprhost/sdk/error.hpp"

namespace aprhost::formats {

using sdk::fail;
using sdk::Status;
using sdk::Tensor;

void require_unique_names(std::span<const Tensor> tensors) {
  std::unordered_set<std::string_view> seen;
  for (const Tensor& tensor : tensors) {
    if (!seen.insert(tensor.name()).second) {
      fail(Status::kMalformed, "there are two tensors named '", tensor.name(), "'");
    }
  }
}

void require_no_overlap(std::span<const Tensor> tensors) {
  std::vector<const Tensor*> sorted;
  for (const Tensor& tensor : tensors) {
    if (tensor.data() != nullptr && tensor.byte_count() != 0) sorted.push_back(&tensor);
  }
  std::ranges::stable_sort(sorted, {}, &Tensor::data);
  for (size_t i = 1; i < sorted.size(); ++i) {
    if (sorted[i - 1]->data() + sorted[i - 1]->byte_count() > sorted[i]->data()) {
      fail(Status::kMalformed, "tensors '", sorted[i - 1]->name(), "' and '", sorted[i]->name(), "' overlap");
    }
  }
}

void require_no_lfs_pointer(std::string_view content) {
  if (content.starts_with("version https://git-lfs")) {
    fail(Status::kMalformed, "this is a Git LFS pointer; fetch the real file with 'git lfs pull'");
  }
}

}  // namespace aprhost::formats
