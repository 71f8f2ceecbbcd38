// Reading whole models with little memory.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "aprhost/sdk/tensor.hpp"

namespace aprhost::convert {

// Called from any thread. It may throw to stop the work.
using Progress = std::function<void(std::string_view label, uint64_t done_bytes, uint64_t total_bytes)>;

uint64_t byte_count(std::span<const sdk::Tensor> tensors);

// Calls `body` for the tensor's rows in order, about a megabyte of floats at a time, and then lets their
// pages leave memory.
void for_each_piece(const sdk::Tensor& tensor,
                    const std::function<void(uint64_t first_row, uint64_t row_count)>& body);

// Calls `body` for each tensor's index, on all processors.
void for_each_tensor(std::span<const sdk::Tensor> tensors, std::string_view label, const Progress& progress,
                     const std::function<void(size_t index)>& body);

}  // namespace aprhost::convert
