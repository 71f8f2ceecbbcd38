// Finds the tensors that f16 cannot hold, whether as their values or as the scales of their blocks.
#pragma once

#include "aprhost/sdk/tensor.hpp"

namespace aprhost::stages {

// Whether the tensor is not all zeros, but so small that `type` would lose more of it than of ordinary
// weights. It reads only until that is settled, which for ordinary weights takes a few rows.
bool underflows(const sdk::Tensor& tensor, const sdk::TensorType& type);

}  // namespace aprhost::stages
