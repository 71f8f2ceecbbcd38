// Views of a tensor. Except for `widened`, they copy nothing until their rows are read.
#pragma once

#include "aprhost/sdk/tensor.hpp"

namespace aprhost::model {

// `count` outputs from `first` on: rows of a matrix, or values of a float vector.
sdk::Tensor slice(const sdk::Tensor& tensor, uint64_t first, uint64_t count);

// How RoPE finds the two members of a pair among a head's outputs.
enum class Pairing { kHalves, kNeighbours };

// Reorders the outputs of each head, from the other pairing to `to`. Throws unless they form whole heads.
sdk::Tensor with_pairing(const sdk::Tensor& tensor, uint64_t head_size, Pairing to);

// Throws unless the tensor is a matrix of single values, since blocks cannot be transposed.
sdk::Tensor transposed(const sdk::Tensor& tensor);

// The same values as f32.
sdk::Tensor widened(const sdk::Tensor& tensor);

}  // namespace aprhost::model
