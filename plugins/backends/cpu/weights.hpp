// A graph's weights in the form in which the kernels read them.
#pragma once

#include <algorithm>
#include <set>
#include <vector>

#include "aprhost/sdk/graph.hpp"
#include "plugins/backends/cpu/layout.hpp"
#include "plugins/backends/cpu/memory.hpp"

namespace aprhost::cpu {

// One matrix, or the first of a stack of experts.
struct Matrix {
  Matrix expert(size_t index) const {
    return {form, panel_count, block_count, panel_bytes, panels + index * panel_count * panel_bytes};
  }
  // Up to `most` panels, from `first` on.
  Matrix part(size_t first, size_t most) const {
    return {form, std::min(most, panel_count - first), block_count, panel_bytes,
            panels + first * panel_bytes};
  }

  Form form = kF32;
  size_t panel_count = 0;  // Zero if the tensor is not packed.
  size_t block_count = 0;  // In one panel.
  size_t panel_bytes = 0;
  std::byte* panels = nullptr;
};

// Immutable once it is loaded. Borrows the graph.
class Weights {
 public:
  // Only lays them out.
  explicit Weights(const sdk::Graph& graph);
  // Throws kCannotLoad if they cannot fit in memory.
  void load(unsigned thread_count);

  size_t copied_bytes() const;
  size_t mapped_bytes() const;
  // What a thread takes while it packs.
  size_t packing_bytes() const;

  // The weights of matmul and experts are packed. A table that is only looked up in stays in its file.
  const Matrix& matrix(const sdk::Node& node, size_t index = 0) const {
    return matrices_[node.weights[index]];
  }
  // A weight of rank 1, or a convolution's as [taps, width], padded as an Operand; null if the node has no
  // such weight.
  const float* vector(const sdk::Node& node, size_t index) const {
    return index < node.weights.size() ? vectors_[node.weights[index]].data() : nullptr;
  }

 private:
  size_t packed_bytes(size_t index) const;
  size_t packed_bytes() const;
  void pack(unsigned thread_count);

  const sdk::Graph& graph_;
  std::set<uint32_t> vector_indexes_;
  std::set<uint32_t> table_indexes_;  // Of those that stay in their file.
  Memory memory_;
  std::vector<Matrix> matrices_;  // By the index of the weight, as are the vectors.
  std::vector<std::vector<float>> vectors_;
};

}  // namespace aprhost::cpu
