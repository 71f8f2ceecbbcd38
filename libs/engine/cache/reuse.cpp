// The prefix cache: keeping sequences that have ended, and starting others from them.
#include <algorithm>
#include <utility>

#include "libs/engine/cache.hpp"

namespace aprhost::engine {

using sdk::kPageTokens;

size_t Cache::reuse(Sequence& sequence, std::span<Sequence* const> running) {
  if (!sequence.scope.shares) return 0;
  extend_hashes(sequence);
  for (Sequence* other : running) extend_hashes(*other);
  const Match match = find_match(sequence, running);
  if (match.donor == nullptr || common_length(*match.donor, sequence) < match.length) return match.longest;

  Sequence start = share(*match.donor);
  truncate(start, match.length);
  const auto ended = find_ended(match.donor);
  if (match.takes_over) {
    drop(ended);
  } else if (ended != ended_.end()) {
    ended_.splice(ended_.end(), ended_, ended);
  }
  start.tokens = std::move(sequence.tokens);
  start.hashes = std::move(sequence.hashes);
  release(sequence);
  sequence = std::move(start);
  return match.longest;
}

void Cache::keep(Sequence sequence) {
  if (sequence.cached_count == 0 || !sequence.scope.shares) return release(sequence);
  truncate(sequence, sequence.cached_count);
  Sequence& kept = ended_.emplace_back(std::move(sequence));
  index(kept);

  // One that this continues is of no more use, unless it is a point that this cannot go back to.
  std::vector<const Sequence*> spare;
  for (size_t page_count = 0; page_count < kept.hashes.size(); ++page_count) {
    for (const Sequence* old : index_.find(kept.hashes[page_count])->ending) {
      if (old != &kept && old->cached_count / kPageTokens == page_count &&
          common_length(*old, kept, page_count * kPageTokens) == old->cached_count &&
          can_resume(kept, old->cached_count))
        spare.push_back(old);
    }
  }
  for (const Sequence* old : spare) drop(find_ended(old));
  if (ended_.size() > most_ended_) drop(ended_.begin());
}

// Trusts the hashes.
Cache::Match Cache::find_match(const Sequence& sequence, std::span<Sequence* const> running) const {
  const size_t most = sequence.tokens.size() - 1;  // The last token always runs again, for its logits.
  Match match{nullptr, sequence.cached_count};
  const auto consider = [&](const Sequence& donor, size_t page_count, bool has_ended) {
    const size_t common = std::min(common_length(donor, sequence, page_count * kPageTokens), most);
    match.longest = std::max(match.longest, common);
    const bool whole = has_ended && can_take_over(donor, common);
    const size_t length = whole ? common : common / kPageTokens * kPageTokens;
    if (length > match.length && can_resume(donor, length)) match = {&donor, length, whole, match.longest};
  };

  size_t deepest = sequence.cached_count / kPageTokens;
  while (deepest < most / kPageTokens && index_.find(sequence.hashes[deepest + 1]) != nullptr) ++deepest;
  match.longest = deepest * kPageTokens;
  for (size_t count = deepest + 1; count-- > match.length / kPageTokens;) {
    const PrefixIndex::Prefix* prefix = index_.find(sequence.hashes[count]);
    if (prefix == nullptr) continue;
    for (const Sequence* donor : prefix->ending) consider(*donor, count, true);
    if (!prefix->resumable.empty()) consider(*prefix->resumable.back(), count, true);
  }
  for (const Sequence* donor : running)
    consider(*donor, std::min(common_pages(*donor, sequence), donor->cached_count / kPageTokens), false);
  return match;
}

bool Cache::can_resume(const Sequence& donor, size_t length) const {
  return (!has_states_ || length == donor.cached_count) &&
         (window_ == 0 || donor.first_window_page <= window_start(length));
}

// To go on in the middle of a page, a sequence must be its only holder. That ends the donor, which is worth
// it only if little of it is lost.
bool Cache::can_take_over(const Sequence& donor, size_t length) const {
  if (length % kPageTokens == 0 || donor.cached_count - length >= kPageTokens || !can_resume(donor, length))
    return false;
  return pages().holders[donor.pages[length / kPageTokens]] == 1;
}

// Forgets the tokens that are not cached.
void Cache::index(Sequence& ended) {
  ended.tokens.resize(ended.cached_count);
  extend_hashes(ended);
  ended.hashes.resize(ended.cached_count / kPageTokens + 1);
  index_.add(ended, [&](size_t length) { return can_resume(ended, length); });
}

std::list<Sequence>::iterator Cache::find_ended(const Sequence* sequence) {
  return std::ranges::find_if(ended_, [&](const Sequence& ended) { return &ended == sequence; });
}

void Cache::drop(std::list<Sequence>::iterator ended) {
  index_.remove(*ended);
  vacate(*ended);
  ended_.erase(ended);
}

}  // namespace aprhost::engine
