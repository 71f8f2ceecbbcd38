// What a tensor's values look like.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "libs/convert/pieces.hpp"

namespace aprhost::convert {

struct Statistics {
  // Of the finite values; zero if there are none.
  double minimum = 0;
  double maximum = 0;
  double mean = 0;
  double deviation = 0;
  uint64_t zero_count = 0;
  uint64_t nan_count = 0;
  uint64_t infinity_count = 0;
};

// For each tensor; empty where its type cannot be decoded.
std::vector<std::optional<Statistics>> measure(std::span<const sdk::Tensor> tensors,
                                               const Progress& progress);

}  // namespace aprhost::convert
