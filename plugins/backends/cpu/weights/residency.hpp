// Which matrices are packed when there is not room for all.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace aprhost::cpu {

struct WeightClaim {
  size_t bytes;
  bool can_be_mapped;
  bool is_experts;
};

// Says which stay in the file. `claims` are in the order in which a step reads them, and `room` is for copies
// and page cache together.
std::vector<bool> choose_residency(std::span<const WeightClaim> claims, size_t room, bool maps_all);

}  // namespace aprhost::cpu
