// A step reads every dense matrix once, in the same order. The page cache drops what was used longest ago, so
// it would lose each just before its turn. Packing pins as many as fit, and only the rest is read again.
// Experts are never packed: which of them are used most is what the page cache finds out.
#include "plugins/backends/cpu/weights/residency.hpp"

#include <algorithm>

namespace aprhost::cpu {
namespace {

// The page cache that the mapped weights need, however many of the others that displaces.
size_t least_page_cache(std::span<const WeightClaim> claims, size_t room) {
  constexpr size_t kStacksInLayer = 3;
  size_t bytes = std::clamp<size_t>(room / 16, 32 << 20, 1 << 30);
  // A prompt uses all the experts of a layer at once.
  for (const WeightClaim& claim : claims) {
    if (claim.is_experts && claim.can_be_mapped) bytes = std::max(bytes, kStacksInLayer * claim.bytes);
  }
  return std::min(bytes, room / 2);
}

}  // namespace

std::vector<bool> choose_residency(std::span<const WeightClaim> claims, size_t room, bool maps_all) {
  size_t all_bytes = 0;
  for (const WeightClaim& claim : claims) all_bytes += claim.bytes;
  std::vector<bool> is_mapped(claims.size(), maps_all || all_bytes > room);
  const auto pack = [&](size_t index) {
    is_mapped[index] = false;
    room -= std::min(room, claims[index].bytes);
  };
  for (size_t i = 0; i < claims.size(); ++i) {
    if (!claims[i].can_be_mapped) pack(i);
  }
  if (maps_all) return is_mapped;

  // From the end, since the output matrix may also be the table, in which tokens are looked up at random.
  // What stays mapped is then mostly one stretch of the file.
  room -= least_page_cache(claims, room);
  for (size_t i = claims.size(); i-- != 0;) {
    if (is_mapped[i] && !claims[i].is_experts && claims[i].bytes <= room) pack(i);
  }
  return is_mapped;
}

}  // namespace aprhost::cpu
