#include "libs/engine/cache.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "aprhost/sdk/log.hpp"

namespace aprhost::engine {
namespace {

using sdk::CacheKind;
using sdk::kPageTokens;

size_t pages_for(size_t token_count) { return (token_count + kPageTokens - 1) / kPageTokens; }

// One more than twice the running ones: the beginning that all prompts have, and for each conversation its
// end and a checkpoint before that.
size_t most_ended(const aprh_limits& limits) { return size_t{2} * limits.max_sequences + 1; }

// How many of the first tokens of `taker` the donor has computed as the taker would, and may hand to it.
size_t common_length(const Sequence& donor, const Sequence& taker) {
  if (!donor.scope.shares || !taker.scope.shares || donor.scope.name != taker.scope.name ||
      donor.is_long != taker.is_long)
    return 0;
  const auto cached = std::span(donor.tokens).first(donor.cached_count);
  return std::ranges::mismatch(cached, taker.tokens).in1 - cached.begin();
}

}  // namespace

void size_cache(const sdk::Graph& graph, uint32_t draft_rows, aprh_limits& limits) {
  limits.page_count = limits.max_sequences * pages_for(limits.max_positions);
  const size_t holders = most_ended(limits);  // A running sequence takes the place of an ended one.
  if (const uint32_t window = graph.largest_window(); window != 0) {
    limits.window_page_count =
        std::min<size_t>(limits.page_count, holders * (pages_for(window) + 2) + pages_for(limits.max_rows));
  }
  if (graph.cache_values(CacheKind::kState) != 0) limits.state_count = holders + draft_rows;
}

Cache::Pool::Pool(uint32_t count) : holders(count), vacant(count) {
  std::iota(vacant.rbegin(), vacant.rend(), 0);
}

void Cache::Pool::release(uint32_t place) {
  if (--holders[place] == 0) vacant.push_back(place);
}

Cache::Cache(const core::Program& program)
    : window_(program.graph().largest_window()),
      has_states_(program.graph().cache_values(CacheKind::kState) != 0),
      short_length_(program.graph().short_length()),
      most_ended_(most_ended(program.limits())),
      pages_(program.limits().page_count),
      window_pages_(program.limits().window_page_count),
      states_(program.limits().state_count) {}

void Cache::grow_to(Sequence& sequence, size_t token_count) {
  if (sequence.is_long || token_count <= short_length_) return;
  Sequence fresh{.tokens = sequence.tokens, .scope = sequence.scope, .is_long = true};
  keep(std::exchange(sequence, std::move(fresh)));
}

void Cache::add(core::Batch& batch, Sequence& sequence, std::span<const int32_t> rows, uint32_t output_count,
                bool may_take_back) {
  const size_t page_count = pages_for(sequence.cached_count + rows.size());
  while (sequence.pages.size() < page_count) sequence.pages.push_back(acquire(pages_));
  while (window_ != 0 && sequence.window_pages.size() < page_count) {
    sequence.window_pages.push_back(acquire(window_pages_));
  }
  if (has_states_) {
    while (may_take_back && sequence.end_states.size() + 1 < rows.size())
      sequence.end_states.push_back(acquire(states_));
    const bool in_place = sequence.state != APRH_NO_STATE && states_.holders[sequence.state] == 1;
    if (in_place) ++states_.holders[sequence.state];
    sequence.end_states.push_back(in_place ? sequence.state : acquire(states_));
  }
  batch.add(rows, sequence.cached_count,
            {sequence.pages, sequence.window_pages, sequence.state, sequence.end_states, sequence.is_long},
            output_count);
}

void Cache::commit(Sequence& sequence, size_t added_count, size_t kept_count) {
  sequence.cached_count += kept_count;
  if (has_states_) {
    std::swap(sequence.state,
              sequence.end_states[sequence.end_states.size() - 1 - (added_count - kept_count)]);
    for (const uint32_t state : sequence.end_states) {
      if (state != APRH_NO_STATE) states_.release(state);
    }
    sequence.end_states.clear();
  }
  while (window_ != 0 && sequence.first_window_page < window_start(sequence.cached_count)) {
    window_pages_.release(sequence.window_pages[sequence.first_window_page++]);
  }
}

size_t Cache::reuse(Sequence& sequence, std::span<Sequence* const> running) {
  size_t longest = 0;
  size_t best_length = sequence.cached_count;
  const Sequence* best = nullptr;
  bool takes_over = false;
  const auto consider = [&](const Sequence& donor, bool has_ended) {
    // The last token always runs again, for its logits.
    const size_t common = std::min(common_length(donor, sequence), sequence.tokens.size() - 1);
    longest = std::max(longest, common);
    const bool whole = has_ended && can_take_over(donor, common);
    const size_t length = whole ? common : common / kPageTokens * kPageTokens;
    if (length <= best_length || !can_resume(donor, length)) return;
    best = &donor;
    best_length = length;
    takes_over = whole;
  };
  for (const Sequence& donor : ended_) consider(donor, true);
  for (const Sequence* donor : running) consider(*donor, false);
  if (best == nullptr) return longest;

  Sequence start = share(*best);
  truncate(start, best_length);
  const auto ended = std::ranges::find_if(ended_, [&](const Sequence& donor) { return &donor == best; });
  if (takes_over) {
    release(*ended);
    ended_.erase(ended);
  } else if (ended != ended_.end()) {
    ended_.splice(ended_.end(), ended_, ended);
  }
  start.tokens = std::move(sequence.tokens);
  release(sequence);
  sequence = std::move(start);
  return longest;
}

Sequence Cache::share(const Sequence& sequence) {
  for (const uint32_t page : sequence.pages) ++pages_.holders[page];
  for (size_t i = sequence.first_window_page; i < sequence.window_pages.size(); ++i) {
    ++window_pages_.holders[sequence.window_pages[i]];
  }
  if (sequence.state != APRH_NO_STATE) ++states_.holders[sequence.state];
  Sequence copy = sequence;
  truncate(copy, sequence.cached_count);
  return copy;
}

void Cache::keep(Sequence sequence) {
  if (sequence.cached_count == 0 || !sequence.scope.shares) return release(sequence);
  truncate(sequence, sequence.cached_count);
  // One that this continues is of no more use, unless it is a point that this cannot go back to.
  std::erase_if(ended_, [&](Sequence& old) {
    const bool is_spare =
        common_length(old, sequence) == old.cached_count && can_resume(sequence, old.cached_count);
    if (is_spare) release(old);
    return is_spare;
  });
  ended_.push_back(std::move(sequence));
  if (ended_.size() > most_ended_) drop_oldest();
}

void Cache::release(Sequence& sequence) {
  truncate(sequence, 0);
  sequence.end_states.push_back(sequence.state);
  for (const uint32_t state : sequence.end_states) {
    if (state != APRH_NO_STATE) states_.release(state);
  }
  sequence = {};
}

SwapReport Cache::transfer(core::Program& from, core::Program& to, std::span<Sequence* const> running,
                           Transfer transfer) {
  try {
    if (transfer == Transfer::kMove) return {.moved_tokens = move(from, to, running)};
  } catch (const sdk::Error& error) {
    sdk::inform("replaying tokens, because the cache cannot move from ", from.backend_id(), " to ",
                to.backend_id(), ": ", error.what());
  }

  SwapReport report;
  Cache fresh(to);
  std::vector<Sequence> replayed(running.size());
  core::Batch batch;
  for (size_t i = 0; i < running.size(); ++i) {
    Sequence& sequence = replayed[i];
    sequence = {running[i]->tokens, running[i]->scope, running[i]->is_long};
    while (sequence.cached_count < running[i]->cached_count) {
      const size_t count =
          std::min<size_t>(to.limits().max_rows, running[i]->cached_count - sequence.cached_count);
      batch.clear();
      fresh.add(batch, sequence, std::span(sequence.tokens).subspan(sequence.cached_count, count), 0);
      to.step(batch, std::span<float>());
      fresh.commit(sequence, count, count);
    }
    report.replayed_tokens += sequence.cached_count;
  }
  for (size_t i = 0; i < running.size(); ++i) *running[i] = std::move(replayed[i]);
  *this = std::move(fresh);
  return report;
}

uint32_t Cache::acquire(Pool& pool) {
  while (pool.vacant.empty() && !ended_.empty()) drop_oldest();
  if (pool.vacant.empty()) sdk::fail(sdk::Status::kInferenceFailed, "the cache is full");
  const uint32_t place = pool.vacant.back();
  pool.vacant.pop_back();
  pool.holders[place] = 1;
  return place;
}

void Cache::drop_oldest() {
  release(ended_.front());
  ended_.pop_front();
}

// Leaves the state as it is.
void Cache::truncate(Sequence& sequence, size_t length) {
  for (; sequence.pages.size() > pages_for(length); sequence.pages.pop_back())
    pages_.release(sequence.pages.back());
  for (; sequence.window_pages.size() > pages_for(length); sequence.window_pages.pop_back()) {
    if (sequence.window_pages.size() > sequence.first_window_page)
      window_pages_.release(sequence.window_pages.back());
  }
  sequence.tokens.resize(length);
  sequence.cached_count = length;
}

// The first window page that the row at position `length` reads.
size_t Cache::window_start(size_t length) const {
  return length < window_ ? 0 : (length + 1 - window_) / kPageTokens;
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
  return pages_.holders[donor.pages[length / kPageTokens]] == 1;
}

// Returns the positions in the pages that were moved.
size_t Cache::move(core::Program& from, core::Program& to, std::span<Sequence* const> running) const {
  std::map<std::pair<CacheKind, uint32_t>, size_t> filled;  // Positions, by place.
  const auto list = [&](const Sequence& sequence) {
    for (size_t i = 0; i < pages_for(sequence.cached_count); ++i) {
      const size_t count = std::min<size_t>(kPageTokens, sequence.cached_count - i * kPageTokens);
      filled[{CacheKind::kPage, sequence.pages[i]}] = count;
      if (window_ != 0 && i >= sequence.first_window_page)
        filled[{CacheKind::kWindowPage, sequence.window_pages[i]}] = count;
    }
    if (sequence.state != APRH_NO_STATE) filled[{CacheKind::kState, sequence.state}] = 1;
  };
  for (const Sequence& sequence : ended_) list(sequence);
  for (const Sequence* sequence : running) list(*sequence);

  size_t token_count = 0;
  for (const auto& [place, count] : filled) {
    to.write_cache(place.first, place.second, count, from.read_cache(place.first, place.second, count));
    if (place.first == CacheKind::kPage) token_count += count;
  }
  return token_count;
}

}  // namespace aprhost::engine
