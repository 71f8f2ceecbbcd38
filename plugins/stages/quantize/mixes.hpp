// Which type each tensor gets. The choices are llama-quantize's, so that a name such as q4_k_m means the same
// size and quality here as it does everywhere else.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "aprhost/sdk/tensor.hpp"

namespace aprhost::quantize {

struct Mix {
  // In any letter case. Throws kBadArgument, listing the names.
  static const Mix& named(std::string_view name);

  std::string_view name;
  std::string_view type;  // Of most matrices.
  uint32_t file_type;     // GGUF's general.file_type.
};

// What the choices depend on, read from the tensors' GGUF names and shapes.
struct ModelShape {
  static ModelShape of(std::span<const sdk::Tensor> tensors);

  bool is_output(const sdk::Tensor& tensor) const {
    return tensor.name() == (tied ? "token_embd.weight" : "output.weight");
  }

  uint64_t layer_count = 0;
  uint64_t queries_per_key = 1;
  uint64_t expert_count = 0;
  bool tied = true;  // The embedding is also the output matrix.
};

// False for what is small and sensitive: vectors, norms, position tables, routers, convolution kernels.
bool is_quantizable(const sdk::Tensor& tensor);

// Whether or not the tensor's rows hold whole blocks of it.
std::string_view wanted_type(const Mix& mix, const ModelShape& model, const sdk::Tensor& tensor);

// `wanted`, or if the rows do not hold whole blocks of that, a type with smaller blocks and more bits.
const sdk::TensorType& fitting_type(std::string_view wanted, uint64_t row_values);

}  // namespace aprhost::quantize
