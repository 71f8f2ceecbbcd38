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

struct Residency {
  std::vector<bool> is_mapped;  // By claim.
  size_t page_cache_bytes;      // What the packed ones leave of the room.
};

// `claims` are in the order in which a step reads them. `room` is for copies and page cache together.
Residency choose_residency(std::span<const WeightClaim> claims, size_t room, bool maps_all);

}  // namespace aprhost::cpu
