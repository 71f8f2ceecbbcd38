// Finds the cached sequences that begin like a prompt, by a chain of content hashes.
#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "libs/engine/cache/sequence.hpp"

namespace aprhost::engine {

// Continues the chain up to the last whole page of the tokens. It starts from the scope and the RoPE factors;
// the model needs no link, since each program has its own cache. A hash only finds a candidate: it is
// `common_length` that decides, so a collision costs a miss and nothing else.
void extend_hashes(Sequence& sequence);

// How many pages the two chains agree on.
size_t common_pages(const Sequence& one, const Sequence& other);

// How many of the first tokens of `taker` the donor has computed as the taker would, and may hand to it. The
// first `known_count`, which both have, are not compared.
size_t common_length(const Sequence& donor, const Sequence& taker, size_t known_count = 0);

// Borrows its sequences, which must not change while they are in it.
class PrefixIndex {
 public:
  // The sequences that begin with the same whole pages.
  struct Prefix {
    size_t sequence_count = 0;
    std::vector<const Sequence*> resumable;  // Another can go on from the end of these pages.
    std::vector<const Sequence*> ending;     // They have at most one more whole page.
  };

  void add(const Sequence& sequence, const std::function<bool(size_t length)>& can_resume);
  void remove(const Sequence& sequence);
  // Null if no sequence begins so.
  const Prefix* find(uint64_t hash) const;

 private:
  std::unordered_map<uint64_t, Prefix> prefixes_;
};

}  // namespace aprhost::engine
