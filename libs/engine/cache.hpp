// Hands out a program's pages and state slots, and lets sequences that begin alike share them.
#pragma once

#include <array>
#include <list>
#include <map>
#include <span>
#include <vector>

#include "core/backend.hpp"
#include "libs/engine/cache/prefix_index.hpp"
#include "libs/engine/cache/promised_memory.hpp"
#include "libs/engine/cache/sequence.hpp"

namespace aprhost::engine {

enum class Transfer {
  kMove,    // Copy the cache; replay the tokens only if a backend cannot do that.
  kReplay,  // Compute the cache again.
};

struct SwapReport {
  size_t moved_tokens = 0;
  size_t replayed_tokens = 0;
};

// Which ended sequences stay for later prompts, as long as their places are not needed.
enum class Retention {
  kRecent,  // The last recent_count(), so that memory is not filled only because it is there.
  kAll,     // For a budget that the user has chosen.
};

// One more than twice the running ones: the beginning that all prompts have, and for each conversation its
// end and a checkpoint before that.
constexpr size_t recent_count(const aprh_limits& limits) { return size_t{2} * limits.max_sequences + 1; }

// A sequence that is to grow to a length.
struct Claim {
  const Sequence* sequence;
  size_t token_count;
};

// A place that is needed is taken from the ended sequences first, and then from the parked ones.
class Cache {
 public:
  explicit Cache(const core::Program& program, Retention retention = Retention::kRecent);

  // LongRoPE turns every position differently in a sequence of more than this many tokens.
  size_t short_length() const { return short_length_; }
  // Readies the sequence for the logits that follow `token_count` tokens. If that is the first count above
  // short_length(), none of its tokens is cached any more. Not between `add` and `commit`.
  void grow_to(Sequence& sequence, size_t token_count);

  // Whether `add` is sure to find places for all these, if every other sequence has ended or is parked.
  bool has_room(std::span<const Claim> claims) const;
  // Adds rows that follow the cached tokens. With `may_take_back`, `commit` may keep any number of them.
  void add(core::Batch& batch, Sequence& sequence, std::span<const int32_t> rows, uint32_t output_count,
           bool may_take_back = false);
  // After the step: of `added_count` rows the first `kept_count`, at least one, are the sequence's tokens.
  void commit(Sequence& sequence, size_t added_count, size_t kept_count);

  // Skips as much of the tokens, but for the last, as an ended or running sequence of its scope has in the
  // cache. Returns how far they agree, usable or not. Not between `add` and `commit`.
  size_t reuse(Sequence& sequence, std::span<Sequence* const> running);
  // A second holder of the cached tokens. Unless they end with a page, only one of the two may go on at a
  // time, and the other's tokens must then stay as they are.
  Sequence share(const Sequence& sequence);
  // Windows and states cannot go back, so a later prompt can only start from where a sequence was kept.
  bool needs_checkpoints() const { return window_ != 0 || has_states_; }
  void keep(Sequence sequence);
  void release(Sequence& sequence);

  // Borrows a sequence that waits, and lowers its `cached_count` if its places are needed. Whatever its
  // scope, it keeps the rest. It must be unparked before any other call gets it.
  void park(Sequence& sequence);
  void unpark(const Sequence& sequence) { std::erase(parked_, &sequence); }

  // Gives `to`, which has the same graph, what `from` holds. A sequence for which `to` has no room is left
  // with nothing cached, and after a replay so are all but the running ones. If this throws, nothing has
  // changed.
  SwapReport transfer(core::Program& from, core::Program& to, std::span<Sequence* const> running,
                      Transfer transfer);

  size_t page_count() const { return pages().size(); }
  // Both count what running, parked and ended sequences hold.
  size_t held_page_count() const { return page_count() - pages().vacant.size(); }
  uint64_t held_bytes() const;

 private:
  struct Pool {
    Pool(const core::Program& program, sdk::CacheKind kind);
    size_t size() const { return holders.size(); }
    void release(uint32_t place);

    uint64_t place_bytes;
    std::vector<uint32_t> holders;  // By place.
    std::vector<uint32_t> vacant;   // The last is used next, so that little memory is touched.
    size_t touched_count = 0;
  };

  // The first tokens of a donor, which another sequence can start from.
  struct Match {
    const Sequence* donor;
    size_t length;
    bool takes_over = false;
    size_t longest = 0;  // That any donor agrees on.
  };

  using Renumbering = std::map<std::pair<sdk::CacheKind, uint32_t>, uint32_t>;

  Pool& pool(sdk::CacheKind kind) { return pools_[static_cast<size_t>(kind)]; }
  const Pool& pool(sdk::CacheKind kind) const { return pools_[static_cast<size_t>(kind)]; }
  Pool& pages() { return pool(sdk::CacheKind::kPage); }
  const Pool& pages() const { return pool(sdk::CacheKind::kPage); }
  Pool& window_pages() { return pool(sdk::CacheKind::kWindowPage); }
  Pool& states() { return pool(sdk::CacheKind::kState); }

  // cache/places.cpp
  uint32_t acquire(Pool& from);
  void promise_untouched();
  void evict();
  bool give_up_last_page(Sequence& sequence);
  void truncate(Sequence& sequence, size_t length);
  void vacate(Sequence& sequence);
  size_t window_start(size_t length) const;

  // cache/reuse.cpp
  Match find_match(const Sequence& sequence, std::span<Sequence* const> running) const;
  bool can_resume(const Sequence& donor, size_t length) const;
  bool can_take_over(const Sequence& donor, size_t length) const;
  void index(Sequence& ended);
  std::list<Sequence>::iterator find_ended(const Sequence* sequence);
  void drop(std::list<Sequence>::iterator ended);

  // cache/transfer.cpp
  SwapReport move(core::Program& from, core::Program& to, std::span<Sequence* const> running);
  SwapReport replay(core::Program& to, std::span<Sequence* const> running);
  Sequence take_in(Sequence sequence, core::Program& from, core::Program& to, Renumbering& numbers,
                   SwapReport& report);

  Retention retention_;
  uint32_t window_;
  bool has_states_;
  bool is_lazy_;
  size_t short_length_;
  size_t most_rows_;
  size_t most_ended_;
  std::array<Pool, 3> pools_;      // By CacheKind.
  std::list<Sequence> ended_;      // The one used longest ago is first.
  PrefixIndex index_;              // Of `ended_`.
  std::vector<Sequence*> parked_;  // The one parked longest ago is first.
  PromisedMemory promised_;
};

}  // namespace aprhost::engine
