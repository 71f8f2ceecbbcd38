// A text and its places in the cache.
#pragma once

#include <string>
#include <vector>

#include "aprhost/sdk/backend.hpp"

namespace aprhost::engine {

constexpr size_t pages_for(size_t token_count) {
  return (token_count + sdk::kPageTokens - 1) / sdk::kPageTokens;
}

// The most window pages that a sequence holds, apart from those that its rows of the current step fill.
constexpr size_t window_pages_for(uint32_t window) { return pages_for(window) + 2; }

// Who may share a prefix. The time that a prompt takes shows whether the cache held its beginning, so prompts
// that must not learn of each other need different names.
struct CacheScope {
  std::string name;
  bool shares = true;  // If false, nothing is taken from the cache and nothing is left in it.
};

// Only a Cache changes anything but `tokens` and `scope`, and a sequence holds its places until it is given
// back to that Cache. Once the Cache has seen it, `tokens` only grows.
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
  std::vector<uint64_t> hashes;      // Entry i stands for the scope and the first i pages. See extend_hashes.
};

}  // namespace aprhost::engine
