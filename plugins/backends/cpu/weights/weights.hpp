// A graph's weights in the form in which the kernels read them.
#pragma once

#include <algorithm>
#include <functional>
#include <set>
#include <vector>

#include "aprhost/abi/backend.h"
#include "aprhost/sdk/graph.hpp"
#include "plugins/backends/cpu/direct.hpp"
#include "plugins/backends/cpu/memory.hpp"
#include "plugins/backends/cpu/weights/mapped_weights.hpp"

namespace aprhost::cpu {

// One matrix, or the first of a stack of experts. It is packed, or mapped, or neither if it is only a table.
struct Matrix {
  Matrix expert(size_t index) const {
    Matrix one = *this;
    one.expert_index = index;
    if (panels != nullptr) one.panels += index * panel_count * panel_bytes;
    return one;
  }
  // Up to `most` panels, from `first` on.
  Matrix part(size_t first, size_t most) const {
    Matrix some = *this;
    some.panel_count = std::min(most, panel_count - first);
    some.first_panel += first;
    if (panels != nullptr) some.panels += first * panel_bytes;
    return some;
  }
  // Says that this expert has been chosen, so that the disk can start on it. [thread-safe]
  void prefetch() const {
    if (mapped != nullptr) mapped->prefetch(expert_index);
  }

  Form form = kF32;
  size_t panel_count = 0;  // Zero for a table.
  size_t block_count = 0;  // In one panel.
  size_t panel_bytes = 0;
  std::byte* panels = nullptr;  // Null unless it is packed.
  const MappedTensor* mapped = nullptr;
  size_t expert_index = 0;
  size_t first_panel = 0;
  const std::byte* next = nullptr;  // See Product.
};

// Borrows the graph.
class Weights {
 public:
  // Only lays them out.
  Weights(const sdk::Graph& graph, const aprh_limits& limits, const Kernels& kernels,
          const DirectKernels& direct);
  // Throws kCannotLoad if they cannot fit in memory. `before_packing` is called once the packed matrices have
  // their addresses, and before any is written.
  void load(unsigned thread_count, const std::function<void()>& before_packing = {});
  // Throws if what the step has read of the model's files cannot be trusted.
  void finish_step() { mapped_.finish_step(); }

  size_t copied_bytes() const;
  size_t mapped_bytes() const;
  // All that it takes besides.
  size_t working_bytes(unsigned thread_count) const;

  // For the weights of matmul and experts. A table that is only looked up in stays in its file.
  const Matrix& matrix(const sdk::Node& node, size_t index = 0) const {
    return matrices_[node.weights[index]];
  }
  // A weight of rank 1, or a convolution's as [taps, width], padded as an Operand; null if the node has no
  // such weight.
  const float* vector(const sdk::Node& node, size_t index) const {
    return index < node.weights.size() ? vectors_[node.weights[index]].data() : nullptr;
  }

  // The product's panels are those of `matrix`, wherever that lies. `thread` is the caller's in its loop.
  void multiply(const MatrixKernels& multiplier, const Matrix& matrix, const Product& product,
                unsigned thread) const;
  // One row of a node's table, as floats. It throws if it reads the file and that fails.
  void look_up(const sdk::Node& node, size_t row, float* out, unsigned thread) const;

 private:
  void choose_mapped(const std::vector<uint32_t>& order, const aprh_limits& limits);
  size_t packed_bytes(size_t index) const;
  size_t packed_bytes() const;
  size_t vector_bytes() const;
  void pack(unsigned thread_count, const std::function<void()>& before_packing);
  std::byte* room_of(unsigned thread) const { return rooms_.at(thread * room_bytes_); }

  const sdk::Graph& graph_;
  const Kernels kernels_;
  const DirectKernels direct_;
  bool must_pack_;
  std::set<uint32_t> vector_indexes_;
  std::set<uint32_t> table_indexes_;  // Of those that stay in their file.
  Memory memory_;
  std::vector<Matrix> matrices_;  // By the index of the weight, as are the vectors.
  std::vector<std::vector<float>> vectors_;
  MappedWeights mapped_;
  Memory rooms_;  // Where each thread packs pieces of mapped matrices.
  size_t room_bytes_ = 0;
};

}  // namespace aprhost::cpu
