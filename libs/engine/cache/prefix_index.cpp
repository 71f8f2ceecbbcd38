#include "libs/engine/cache/prefix_index.hpp"

#include <xxhash.h>

#include <algorithm>
#include <span>

namespace aprhost::engine {

void extend_hashes(Sequence& sequence) {
  std::vector<uint64_t>& hashes = sequence.hashes;
  const std::string& name = sequence.scope.name;
  if (hashes.empty()) hashes.push_back(XXH3_64bits_withSeed(name.data(), name.size(), sequence.is_long));
  for (size_t page = hashes.size() - 1; page < sequence.tokens.size() / sdk::kPageTokens; ++page) {
    const auto content = std::span(sequence.tokens).subspan(page * sdk::kPageTokens, sdk::kPageTokens);
    hashes.push_back(XXH3_64bits_withSeed(content.data(), content.size_bytes(), hashes.back()));
  }
}

size_t common_pages(const Sequence& one, const Sequence& other) {
  const size_t equal_count = std::ranges::mismatch(one.hashes, other.hashes).in1 - one.hashes.begin();
  return equal_count == 0 ? 0 : equal_count - 1;
}

size_t common_length(const Sequence& donor, const Sequence& taker, size_t known_count) {
  if (!donor.scope.shares || !taker.scope.shares || donor.scope.name != taker.scope.name ||
      donor.is_long != taker.is_long || known_count > donor.cached_count)
    return 0;
  const auto cached = std::span(donor.tokens).first(donor.cached_count).subspan(known_count);
  const auto wanted = std::span(taker.tokens).subspan(known_count);
  return known_count + (std::ranges::mismatch(cached, wanted).in1 - cached.begin());
}

void PrefixIndex::add(const Sequence& sequence, const std::function<bool(size_t length)>& can_resume) {
  for (size_t pages = 0; pages < sequence.hashes.size(); ++pages) {
    Prefix& prefix = prefixes_[sequence.hashes[pages]];
    ++prefix.sequence_count;
    if (can_resume(pages * sdk::kPageTokens)) prefix.resumable.push_back(&sequence);
    if (pages + 2 >= sequence.hashes.size()) prefix.ending.push_back(&sequence);
  }
}

void PrefixIndex::remove(const Sequence& sequence) {
  for (const uint64_t hash : sequence.hashes) {
    Prefix& prefix = prefixes_.at(hash);
    std::erase(prefix.resumable, &sequence);
    std::erase(prefix.ending, &sequence);
    if (--prefix.sequence_count == 0) prefixes_.erase(hash);
  }
}

const PrefixIndex::Prefix* PrefixIndex::find(uint64_t hash) const {
  const auto found = prefixes_.find(hash);
  return found == prefixes_.end() ? nullptr : &found->second;
}

}  // namespace aprhost::engine
