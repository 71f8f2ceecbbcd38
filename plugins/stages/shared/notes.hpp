// Words that the stages' notes have in common.
#pragma once

#include <string>
#include <string_view>

#include "aprhost/sdk/error.hpp"

namespace aprhost::stages {

constexpr std::string_view kUnderflowRemark = "not changed, as the values are too small for ";

inline std::string count_tensors(size_t count) {
  return sdk::concat(count, count == 1 ? " tensor" : " tensors");
}

}  // namespace aprhost::stages
