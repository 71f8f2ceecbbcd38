// A step reads every dense matrix once, in the same order. The page cache drops what was used longest ago, so
// it would lose each just before its turn. Packing pins as many as fit, and only the rest is read again.
// Experts are never packed: which of them are used most is what the page cache finds out.
#include "plugins/backends/cpu/residency.hpp"

#include <algorithm>

namespace aprhost::cpu {
namespace {

// The page cache that the mapped weights need, however many of the others that displaces.
size_t least_page_cache(std::span<const WeightClaim> claims, size_t room) {
  constexpr size_t kStacksInLayer = 3;
  size_t bytes = std::clamp<size_t>(room / 8, 32 << 20, 1 << 30);
  // A prompt uses all the experts of a layer at once.
  for (const WeightClaim& claim : claims) {
    if (claim.is_experts && claim.can_be_mapped) bytes = std::max(bytes, kStacksInLayer * claim.bytes);
  }
  return std::min(bytes, room / 2);
}

}  // namespace

Residency choose_residency(std::span<const WeightClaim> claims, size_t room, bool maps_all) {
  Residency chosen = {std::vector<bool>(claims.size(), true), room};
  const auto pack = [&](size_t index) {
    chosen.is_mapped[index] = false;
    chosen.page_cache_bytes -= std::min(chosen.page_cache_bytes, claims[index].bytes);
  };
  size_t all_bytes = 0;
  for (const WeightClaim& claim : claims) all_bytes += claim.bytes;
  for (size_t i = 0; i < claims.size(); ++i) {
    if (!claims[i].can_be_mapped || (!maps_all && all_bytes <= room)) pack(i);
  }
  if (maps_all) return chosen;

  // A matrix that is larger than the page cache cannot be read ahead as a whole, so those come first.
  const size_t kept = least_page_cache(claims, chosen.page_cache_bytes);
  std::vector<size_t> small;
  size_t small_bytes = 0;
  for (size_t i = 0; i < claims.size(); ++i) {
    if (!chosen.is_mapped[i] || claims[i].is_experts) continue;
    if (claims[i].bytes <= kept) {
      small.push_back(i);
      small_bytes += claims[i].bytes;
    } else if (claims[i].bytes + kept <= chosen.page_cache_bytes) {
      pack(i);
    }
  }

  // The others are spread over the step, so that the disk works while they are multiplied.
  const size_t budget = chosen.page_cache_bytes - kept;
  size_t seen_bytes = 0;
  size_t packed_bytes = 0;
  for (const size_t index : small) {
    seen_bytes += claims[index].bytes;
    const double share = static_cast<double>(seen_bytes) / static_cast<double>(small_bytes);
    if (packed_bytes + claims[index].bytes > static_cast<size_t>(share * static_cast<double>(budget)))
      continue;
    pack(index);
    packed_bytes += claims[index].bytes;
  }
  return chosen;
}

}  // namespace aprhost::cpu
