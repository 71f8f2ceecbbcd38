// Carrying the cache to another program, which may have more places or fewer.
#include <algorithm>
#include <utility>

#include "aprhost/sdk/log.hpp"
#include "libs/engine/cache.hpp"

namespace aprhost::engine {
namespace {

using sdk::CacheKind;
using sdk::kPageTokens;

Sequence text_of(const Sequence& sequence) { return {sequence.tokens, sequence.scope, sequence.is_long}; }

// Calls visit(kind, place, filled positions) for each place that the sequence holds.
template <class Visit>
void for_each_place(Sequence& sequence, const Visit& visit) {
  for (size_t i = 0; i < sequence.pages.size(); ++i) {
    const size_t count = std::min<size_t>(kPageTokens, sequence.cached_count - i * kPageTokens);
    visit(CacheKind::kPage, sequence.pages[i], count);
    if (i >= sequence.first_window_page && i < sequence.window_pages.size())
      visit(CacheKind::kWindowPage, sequence.window_pages[i], count);
  }
  if (sequence.state != APRH_NO_STATE) visit(CacheKind::kState, sequence.state, 1);
}

}  // namespace

SwapReport Cache::transfer(core::Program& from, core::Program& to, std::span<Sequence* const> running,
                           Transfer transfer) {
  try {
    if (transfer == Transfer::kMove) return move(from, to, running);
  } catch (const sdk::Error& error) {
    sdk::inform("replaying tokens, because the cache cannot move from ", from.backend_id(), " to ",
                to.backend_id(), ": ", error.what());
  }
  return replay(to, running);
}

SwapReport Cache::move(core::Program& from, core::Program& to, std::span<Sequence* const> running) {
  SwapReport report;
  Cache fresh(to, retention_);
  Renumbering numbers;
  std::vector<std::pair<Sequence*, Sequence>> moved;
  for (Sequence* sequence : running)
    moved.emplace_back(sequence, fresh.take_in(*sequence, from, to, numbers, report));
  for (Sequence* sequence : parked_) {
    moved.emplace_back(sequence, fresh.take_in(*sequence, from, to, numbers, report));
    if (moved.back().second.cached_count != 0) fresh.parked_.push_back(sequence);
  }
  for (auto ended = ended_.rbegin(); ended != ended_.rend(); ++ended) {
    Sequence copy = fresh.take_in(*ended, from, to, numbers, report);
    if (copy.cached_count != 0) fresh.index(fresh.ended_.emplace_front(std::move(copy)));
  }
  for (auto& [sequence, copy] : moved) *sequence = std::move(copy);
  *this = std::move(fresh);
  return report;
}

SwapReport Cache::replay(core::Program& to, std::span<Sequence* const> running) {
  SwapReport report;
  Cache fresh(to, retention_);
  std::vector<Sequence> replayed(running.size());
  std::vector<Claim> claims;
  core::Batch batch;
  for (size_t i = 0; i < running.size(); ++i) {
    Sequence& sequence = replayed[i] = text_of(*running[i]);
    const size_t length = running[i]->cached_count;
    claims.push_back({&sequence, length});
    if (i != 0 && !fresh.has_room(claims)) continue;
    while (sequence.cached_count < length) {
      const size_t count = std::min<size_t>(to.limits().max_rows, length - sequence.cached_count);
      batch.clear();
      fresh.add(batch, sequence, std::span(sequence.tokens).subspan(sequence.cached_count, count), 0);
      to.step(batch, std::span<float>());
      fresh.commit(sequence, count, count);
    }
    report.replayed_tokens += length;
  }
  for (size_t i = 0; i < running.size(); ++i) *running[i] = std::move(replayed[i]);
  for (Sequence* sequence : parked_) *sequence = text_of(*sequence);
  *this = std::move(fresh);
  return report;
}

// Gives a sequence of `from` its places in this cache. `numbers` has those that have moved already.
Sequence Cache::take_in(Sequence sequence, core::Program& from, core::Program& to, Renumbering& numbers,
                        SwapReport& report) {
  // Wrong guesses may have left an empty page.
  sequence.pages.resize(pages_for(sequence.cached_count));
  if (window_ != 0) sequence.window_pages.resize(sequence.pages.size());

  bool fits = sequence.cached_count <= to.limits().max_positions;
  std::map<CacheKind, size_t> new_counts;
  for_each_place(sequence, [&](CacheKind kind, uint32_t place, size_t) {
    if (!numbers.contains({kind, place}) && ++new_counts[kind] > pool(kind).vacant.size()) fits = false;
  });
  if (!fits) return text_of(sequence);

  // These are never read, but must name a page.
  std::fill_n(sequence.window_pages.begin(), sequence.first_window_page, 0);
  for_each_place(sequence, [&](CacheKind kind, uint32_t& place, size_t count) {
    const auto [number, is_new] = numbers.try_emplace({kind, place});
    if (is_new) {
      number->second = acquire(pool(kind));
      to.write_cache(kind, number->second, count, from.read_cache(kind, place, count));
      if (kind == CacheKind::kPage) report.moved_tokens += count;
    } else {
      ++pool(kind).holders[number->second];
    }
    place = number->second;
  });
  return sequence;
}

}  // namespace aprhost::engine
