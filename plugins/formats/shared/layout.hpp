// What every codec checks about the tensors that it has found.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "aprhost/sdk/tensor.hpp"

namespace aprhost::formats {

constexpr uint64_t kMaxTensors = uint64_t{1} << 20;

constexpr uint64_t round_up(uint64_t value, uint64_t step) { return (value + step - 1) / step * step; }

// Each throws kMalformed.
void require_unique_names(std::span<const sdk::Tensor> tensors);
// For the mapped tensors of one file.
void require_no_overlap(std::span<const sdk::Tensor> tensors);
// For a shard, which the host has not looked at as it does at the file that the user names.
void require_no_lfs_pointer(std::string_view content);

}  // namespace aprhost::formats
