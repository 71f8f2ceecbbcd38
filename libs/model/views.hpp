// Views of a tensor. Those of a matrix copy nothing until their rows are read.
#pragma once

#include <functional>
#include <vector>

#include "aprhost/sdk/tensor.hpp"

namespace aprhost::model {

// A copy of its bytes, in another shape of the same size.
sdk::Tensor copied(const sdk::Tensor& tensor, sdk::Shape shape);

// `count` outputs from `first` on: rows, as a matrix, or values of a float vector.
sdk::Tensor slice(const sdk::Tensor& tensor, uint64_t first, uint64_t count);

// The same values in another shape, whose rows are as long.
sdk::Tensor reshaped(const sdk::Tensor& tensor, sdk::Shape shape);

// One of a view's sources, and a row of it.
struct RowPlace {
  size_t source;
  uint64_t row;
};

// A tensor with the name and type of the first source. Its rows come in runs of `run_rows`, each of which
// starts at the place that `place_of` gives for the run's number. The sources' rows must all be alike.
sdk::Tensor gathered(std::vector<sdk::Tensor> sources, sdk::Shape shape, uint64_t run_rows,
                     std::function<RowPlace(uint64_t run)> place_of);

// A grid of `outer` by `inner` heads, each of `head_size` outputs or inputs.
struct HeadGrid {
  uint64_t outer;
  uint64_t inner;
  uint64_t head_size;
};

// Transposes the grid that the last outputs form. Throws if there are too few.
sdk::Tensor with_output_heads_transposed(const sdk::Tensor& tensor, HeadGrid grid);
// Transposes the grid that the inputs of a float matrix form. Throws if they form no such grid.
sdk::Tensor with_input_heads_transposed(const sdk::Tensor& tensor, HeadGrid grid);

// How RoPE finds the two members of a pair among a head's outputs.
enum class Pairing { kHalves, kNeighbours };

// Reorders the outputs of each head, from the other pairing to `to`. Throws unless they form whole heads.
sdk::Tensor with_pairing(const sdk::Tensor& tensor, uint64_t head_size, Pairing to);

// Throws unless the tensor is a matrix of single values, since blocks cannot be transposed.
sdk::Tensor transposed(const sdk::Tensor& tensor);

// The same values as f32.
sdk::Tensor widened(const sdk::Tensor& tensor);

// A vector of f32 with `change` applied to each value. Throws unless the tensor is a vector.
sdk::Tensor with_values(const sdk::Tensor& vector, float (*change)(float));

}  // namespace aprhost::model
