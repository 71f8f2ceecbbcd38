// The graph's weights on the device. Each is reserved when first asked for, and all are uploaded together.
#pragma once

#include <map>

#include "plugins/backends/shared/plan.hpp"
#include "plugins/backends/vulkan/forms.hpp"
#include "plugins/backends/vulkan/transfer.hpp"

namespace aprhost::vulkan {

// A gated matrix holds two tensors: each panel has four rows of `main`, then the same four of `factor`.
// Tensors of rank 3 are stacks of experts, each of which starts a panel.
struct Matrix {
  // As many panels as one binding and one dispatch can cover. An expert is never cut.
  struct Piece {
    Region region;
    uint32_t first_panel;
    uint32_t panel_count;
  };

  const sdk::Tensor* main;
  const sdk::Tensor* factor;  // May be null.
  const Packer* packer;
  uint32_t width;  // The outputs of one expert, or of all.
  uint32_t slice_count;
  uint32_t panel_bytes;
  std::vector<Piece> pieces;

  uint32_t panel_outputs() const { return factor == nullptr ? kPanelRows : kPanelRows / 2; }
  uint32_t expert_panels() const { return divide_up(width, panel_outputs()); }
};

// Gate and up are one matrix if they have one type, and then `up` is null.
struct ExpertMatrices {
  const Matrix* up;
  const Matrix* gate;
  const Matrix* down;
};

// Borrows the tensors.
class Weights {
 public:
  Weights(const Adapter& adapter, Arena& arena) : adapter_(adapter), arena_(arena) {}

  const Matrix* matrix(const sdk::Tensor& main, const sdk::Tensor* factor = nullptr);
  // For lookups, which take rows of any length.
  const Matrix* table(const sdk::Tensor& tensor) { return reserve(tensor, nullptr); }
  // Up to two f32 tensors, each as one row of a value. If only the first is null, it is zeros.
  Region vectors(const sdk::Tensor* first, const sdk::Tensor* second);

  const Matrix* matrix_of(const sdk::Graph& graph, const backends::Projection& projection);
  // Those of the main matmul and of the factor, as `vectors`. Empty if there are none.
  Region biases_of(const sdk::Graph& graph, const backends::Projection& projection);
  ExpertMatrices experts_of(const sdk::Graph& graph, const sdk::Node& experts);

  uint64_t bytes() const { return bytes_; }
  // The most that must pass through a Transfer at once.
  uint64_t largest_unit_bytes() const { return largest_unit_bytes_; }

  void upload(Transfer& transfer, unsigned thread_count) const;

 private:
  using Pair = std::pair<const sdk::Tensor*, const sdk::Tensor*>;

  const Matrix* reserve(const sdk::Tensor& main, const sdk::Tensor* factor);

  const Adapter& adapter_;
  Arena& arena_;
  std::map<Pair, Matrix> matrices_;
  std::map<Pair, Region> vectors_;
  uint64_t bytes_ = 0;
  uint64_t largest_unit_bytes_ = 0;
};

}  // namespace aprhost::vulkan
