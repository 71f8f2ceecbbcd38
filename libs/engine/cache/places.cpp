// The places: who holds them, and who gives them up.
#include <algorithm>
#include <numeric>
#include <utility>

#include "libs/engine/cache.hpp"

namespace aprhost::engine {
namespace {

using sdk::CacheKind;
using sdk::kPageTokens;

// Each has a copy of its tokens, even if it has only one page of its own.
constexpr size_t kMostEnded = 1024;

}  // namespace

Cache::Pool::Pool(const core::Program& program, CacheKind kind)
    : place_bytes(program.cost().bytes_of(kind)),
      holders(sdk::place_count(program.limits(), kind)),
      vacant(holders.size()) {
  std::iota(vacant.rbegin(), vacant.rend(), 0);
}

void Cache::Pool::release(uint32_t place) {
  if (--holders[place] == 0) vacant.push_back(place);
}

Cache::Cache(const core::Program& program, Retention retention)
    : retention_(retention),
      window_(program.graph().largest_window()),
      has_states_(program.graph().cache_values(CacheKind::kState) != 0),
      is_lazy_(program.cost().cache_is_lazy),
      short_length_(program.graph().short_length()),
      most_rows_(program.limits().max_rows),
      most_ended_(std::max(recent_count(program.limits()), retention == Retention::kAll ? kMostEnded : 0)),
      pools_{Pool(program, CacheKind::kPage), Pool(program, CacheKind::kWindowPage),
             Pool(program, CacheKind::kState)} {
  promise_untouched();
}

void Cache::grow_to(Sequence& sequence, size_t token_count) {
  if (sequence.is_long || token_count <= short_length_) return;
  Sequence fresh{.tokens = sequence.tokens, .scope = sequence.scope, .is_long = true};
  keep(std::exchange(sequence, std::move(fresh)));
}

bool Cache::has_room(std::span<const Claim> claims) const {
  size_t page_count = 0;
  size_t window_count = pages_for(most_rows_);
  for (const Claim& claim : claims) {
    const size_t count = std::max(pages_for(claim.token_count), claim.sequence->pages.size());
    page_count += count;
    window_count += std::min(count, window_pages_for(window_));
  }
  if (window_ != 0 && std::min(page_count, window_count) > pool(CacheKind::kWindowPage).size()) return false;
  // A state that is shared cannot be overwritten, so the step needs a second slot.
  if (has_states_ && 2 * claims.size() > pool(CacheKind::kState).size()) return false;
  if (page_count <= pages().size()) return true;

  std::vector<bool> is_counted(pages().size());
  for (const Claim& claim : claims) {
    for (const uint32_t page : claim.sequence->pages) {
      if (is_counted[page]) --page_count;
      is_counted[page] = true;
    }
  }
  return page_count <= pages().size();
}

void Cache::add(core::Batch& batch, Sequence& sequence, std::span<const int32_t> rows, uint32_t output_count,
                bool may_take_back) {
  const size_t page_count = pages_for(sequence.cached_count + rows.size());
  while (sequence.pages.size() < page_count) sequence.pages.push_back(acquire(pages()));
  while (window_ != 0 && sequence.window_pages.size() < page_count) {
    sequence.window_pages.push_back(acquire(window_pages()));
  }
  if (has_states_) {
    while (may_take_back && sequence.end_states.size() + 1 < rows.size())
      sequence.end_states.push_back(acquire(states()));
    const bool in_place = sequence.state != APRH_NO_STATE && states().holders[sequence.state] == 1;
    if (in_place) ++states().holders[sequence.state];
    sequence.end_states.push_back(in_place ? sequence.state : acquire(states()));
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
      if (state != APRH_NO_STATE) states().release(state);
    }
    sequence.end_states.clear();
  }
  while (window_ != 0 && sequence.first_window_page < window_start(sequence.cached_count)) {
    window_pages().release(sequence.window_pages[sequence.first_window_page++]);
  }
}

Sequence Cache::share(const Sequence& sequence) {
  for (const uint32_t page : sequence.pages) ++pages().holders[page];
  for (size_t i = sequence.first_window_page; i < sequence.window_pages.size(); ++i) {
    ++window_pages().holders[sequence.window_pages[i]];
  }
  if (sequence.state != APRH_NO_STATE) ++states().holders[sequence.state];
  Sequence copy = sequence;
  truncate(copy, sequence.cached_count);
  return copy;
}

void Cache::release(Sequence& sequence) {
  vacate(sequence);
  sequence = {};
}

void Cache::park(Sequence& sequence) {
  truncate(sequence, sequence.cached_count);
  if (sequence.cached_count != 0) parked_.push_back(&sequence);
}

uint64_t Cache::held_bytes() const {
  uint64_t bytes = 0;
  for (const Pool& each : pools_) bytes += (each.size() - each.vacant.size()) * each.place_bytes;
  return bytes;
}

uint32_t Cache::acquire(Pool& from) {
  while (from.vacant.empty()) evict();
  const uint32_t place = from.vacant.back();
  from.vacant.pop_back();
  from.holders[place] = 1;
  if (place >= from.touched_count) {
    from.touched_count = place + 1;
    promise_untouched();
  }
  return place;
}

void Cache::promise_untouched() {
  uint64_t bytes = 0;
  for (const Pool& each : pools_) bytes += (each.size() - each.touched_count) * each.place_bytes;
  promised_.set(is_lazy_ ? bytes : 0);
}

void Cache::evict() {
  if (!ended_.empty()) {
    Sequence& oldest = ended_.front();
    if (!give_up_last_page(oldest)) return drop(ended_.begin());
    index_.remove(oldest);
    return index(oldest);
  }
  if (parked_.empty()) sdk::fail(sdk::Status::kInferenceFailed, "the cache is full");
  if (give_up_last_page(*parked_.front())) return;
  vacate(*parked_.front());
  parked_.erase(parked_.begin());
}

// Only if that frees the page, and leaves something to go on from.
bool Cache::give_up_last_page(Sequence& sequence) {
  if (needs_checkpoints() || sequence.pages.size() < 2 || pages().holders[sequence.pages.back()] != 1)
    return false;
  truncate(sequence, (sequence.pages.size() - 1) * kPageTokens);
  return true;
}

// Leaves the tokens and the state as they are.
void Cache::truncate(Sequence& sequence, size_t length) {
  for (; sequence.pages.size() > pages_for(length); sequence.pages.pop_back())
    pages().release(sequence.pages.back());
  for (; sequence.window_pages.size() > pages_for(length); sequence.window_pages.pop_back()) {
    if (sequence.window_pages.size() > sequence.first_window_page)
      window_pages().release(sequence.window_pages.back());
  }
  sequence.cached_count = length;
}

// Leaves only the text.
void Cache::vacate(Sequence& sequence) {
  truncate(sequence, 0);
  sequence.first_window_page = 0;
  sequence.end_states.push_back(std::exchange(sequence.state, APRH_NO_STATE));
  for (const uint32_t state : std::exchange(sequence.end_states, {})) {
    if (state != APRH_NO_STATE) states().release(state);
  }
}

// The first window page that the row at position `length` reads.
size_t Cache::window_start(size_t length) const {
  return length < window_ ? 0 : (length + 1 - window_) / kPageTokens;
}

}  // namespace aprhost::engine
