// The heart of BPE: merges adjacent tokens by rank until none can be merged.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "aprhost/abi/tokenizer.h"

namespace aprhost::tokenizers {

// Immutable and thread-safe.
class Merger {
 public:
  // What a pair becomes. The rank is in the high half, so the least outcome goes first.
  using Outcome = uint64_t;

  struct Scratch {
    struct Node {
      int32_t token;
      uint32_t previous;
      uint32_t next;
      Outcome outcome;  // With the next node.
    };
    std::vector<Node> nodes;
    std::vector<uint64_t> heap;  // Rank and position.
  };

  explicit Merger(std::span<const aprh_merge> merges);

  // Appends what `symbols` merge into, in time that is linear in their count. Overwrites them.
  void merge(std::span<int32_t> symbols, Scratch& scratch, std::vector<int32_t>& out) const;

 private:
  static constexpr Outcome kNone = ~Outcome{0};

  struct Slot {
    uint64_t pair = ~uint64_t{0};
    Outcome outcome = kNone;
  };

  size_t slot_of(uint64_t pair) const;
  void prefetch(int32_t left, int32_t right) const;
  Outcome find(int32_t left, int32_t right) const;

  void merge_by_scan(std::span<int32_t> symbols, std::vector<int32_t>& out) const;
  void merge_by_heap(std::span<const int32_t> symbols, Scratch& scratch) const;
  bool merge_by_windows(std::span<const int32_t> symbols, size_t window, Scratch& scratch,
                        std::vector<int32_t>& out) const;

  std::vector<Slot> slots_;
  // A bit for each pair's hash. It fits the cache, which the slots do not, and most pairs have no merge.
  std::vector<uint64_t> filter_;
};

}  // namespace aprhost::tokenizers
