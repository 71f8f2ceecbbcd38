// Tensors that refuse to give damaged bytes.
#pragma once

#include <string>
#include <vector>

#include "aprhost/sdk/container.hpp"

namespace aprhost::core {

// The container's tensors, whose reads throw kCheckFailed, naming `path` and the tensor, if they meet a hole
// or if the tensor differs from the hash that the container has for it. What is never read is never checked.
//
// A tensor that is read in order, several rows at a time, is hashed on the way, and it is the read of its
// last row that throws. Any other read checks the whole tensor first. So reading the last row alone settles
// it. So does locating rows that will be read, but holes are then for the reader to notice.
std::vector<sdk::Tensor> checked_tensors(const std::string& path, const sdk::Container& container);

}  // namespace aprhost::core
