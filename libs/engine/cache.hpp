// Hands out a program's pages and state slots, and lets sequences that begin alike share them.
#pragma once

#include <list>
#include <span>
#include <string>
#include <vector>

#include "core/backend.hpp"

namespace aprhost::engine {

// Who may share a prefix. The time that a prompt takes shows whether the cache held its beginning, so prompts
// that must not learn of each other need different names.
struct CacheScope {
  std::string name;
  bool shares = true;  // If false, nothing is taken from the cache and nothing is left in it.
};

// A text and its places in the cache. Only a Cache changes anything but `tokens` and `scope`, and a sequence
// holds its places until it is given back to that Cache.
struct Sequence {
  std::vector<int32_t> tokens;
  CacheScope scope;
  bool is_long = false;     // Whether all its positions take the long factors of LongRoPE.
  size_t cached_count = 0;  // The first tokens, which the cache has seen.
  std::vector<uint32_t> pages;
  std::vector<uint32_t> window_pages;
  size_t first_window_page = 0;  // Those before it have left the window and are no longer held.
  uint32_t state = APRH_NO_STATE;
  std::vector<uint32_t> end_states;  // Of the last rows of the step under way.
};

enum class Transfer {
  kMove,    // Copy the cache; replay the tokens only if a backend cannot do that.
  kReplay,  // Compute the cache again.
};

struct SwapReport {
  size_t moved_tokens = 0;
  size_t replayed_tokens = 0;
};

// Sets the counts of pages and states in `limits`, so that each of its sequences can reach the end of the
// context, whatever the others hold. `draft_rows` is the most rows of a step that may be taken back.
void size_cache(const sdk::Graph& graph, uint32_t draft_rows, aprh_limits& limits);

// Sequences that have ended stay for later prompts, until their places are needed.
class Cache {
 public:
  explicit Cache(const core::Program& program);

  // LongRoPE turns every position differently in a sequence of more than this many tokens.
  size_t short_length() const { return short_length_; }
  // Readies the sequence for the logits that follow `token_count` tokens. If that is the first count above
  // short_length(), none of its tokens is cached any more. Not between `add` and `commit`.
  void grow_to(Sequence& sequence, size_t token_count);

  // Adds rows that follow the cached tokens. With `may_take_back`, `commit` may keep any number of them.
  void add(core::Batch& batch, Sequence& sequence, std::span<const int32_t> rows, uint32_t output_count,
           bool may_take_back = false);
  // After the step: of `added_count` rows the first `kept_count`, at least one, are the sequence's tokens.
  void commit(Sequence& sequence, size_t added_count, size_t kept_count);

  // Skips as much of the tokens, but for the last, as an ended or running sequence of its scope has in the
  // cache. Returns the length of the longest common beginning, usable or not. Not between `add` and `commit`.
  size_t reuse(Sequence& sequence, std::span<Sequence* const> running);
  // A second holder of the cached tokens. Unless they end with a page, only one of the two may go on at a
  // time, and the other's tokens must then stay as they are.
  Sequence share(const Sequence& sequence);
  // Windows and states cannot go back, so a later prompt can only start from where a sequence was kept.
  bool needs_checkpoints() const { return window_ != 0 || has_states_; }
  void keep(Sequence sequence);
  void release(Sequence& sequence);

  // Gives `to`, which has the same graph and limits, what `from` holds. A replay drops the ended sequences.
  // If this throws, nothing has changed.
  SwapReport transfer(core::Program& from, core::Program& to, std::span<Sequence* const> running,
                      Transfer transfer);

  size_t page_count() const { return pages_.holders.size(); }
  // Pages that running sequences hold, and that ended ones hold too.
  size_t held_page_count() const { return page_count() - pages_.vacant.size(); }

 private:
  struct Pool {
    explicit Pool(uint32_t count);
    void release(uint32_t place);

    std::vector<uint32_t> holders;  // By place.
    std::vector<uint32_t> vacant;   // The last is used next, so that little memory is touched.
  };

  uint32_t acquire(Pool& pool);
  void drop_oldest();
  void truncate(Sequence& sequence, size_t length);
  size_t window_start(size_t length) const;
  bool can_resume(const Sequence& donor, size_t length) const;
  bool can_take_over(const Sequence& donor, size_t length) const;
  size_t move(core::Program& from, core::Program& to, std::span<Sequence* const> running) const;

  uint32_t window_;
  bool has_states_;
  size_t short_length_;
  size_t most_ended_;
  Pool pages_;
  Pool window_pages_;
  Pool states_;
  std::list<Sequence> ended_;  // The one used longest ago is first.
};

}  // namespace aprhost::engine
