#include "plugins/tokenizers/pipeline/merger.hpp"

#include <algorithm>
#include <bit>
#include <functional>

#include "aprhost/sdk/error.hpp"

namespace aprhost::tokenizers {
namespace {

constexpr size_t kMaxScanSymbols = 64;
constexpr size_t kFirstWindowSymbols = 2048;
constexpr size_t kFilterBitsPerSlot = 8;

uint64_t pair_of(int32_t left, int32_t right) { return static_cast<uint64_t>(left) << 32 | right; }
uint64_t hash(uint64_t pair) { return (pair ^ pair >> 15) * 0x9E3779B97F4A7C15 >> 32; }
uint32_t rank_of(Merger::Outcome outcome) { return outcome >> 32; }
int32_t token_of(Merger::Outcome outcome) { return static_cast<int32_t>(outcome); }

}  // namespace

inline void Merger::prefetch(int32_t left, int32_t right) const {
  __builtin_prefetch(&slots_[hash(pair_of(left, right)) & (slots_.size() - 1)]);
}

Merger::Merger(std::span<const aprh_merge> merges)
    : slots_(std::bit_ceil(merges.size() * 3 / 2 + 8)), filter_(slots_.size() * kFilterBitsPerSlot / 64) {
  constexpr size_t kAhead = 16;
  for (size_t i = 0; i < merges.size(); ++i) {
    if (i + kAhead < merges.size()) prefetch(merges[i + kAhead].left, merges[i + kAhead].right);
    const aprh_merge& merge = merges[i];
    const uint64_t pair = pair_of(merge.left, merge.right);
    slots_[slot_of(pair)] = {pair, uint64_t{merge.rank} << 32 | merge.result};
    filter_[hash(pair) / 64 & (filter_.size() - 1)] |= uint64_t{1} << hash(pair) % 64;
  }
}

inline size_t Merger::slot_of(uint64_t pair) const {
  for (size_t i = hash(pair);; ++i) {
    i &= slots_.size() - 1;
    if (slots_[i].pair == pair || slots_[i].outcome == kNone) return i;
  }
}

inline Merger::Outcome Merger::find(int32_t left, int32_t right) const {
  const uint64_t pair = pair_of(left, right);
  if ((filter_[hash(pair) / 64 & (filter_.size() - 1)] >> hash(pair) % 64 & 1) == 0) return kNone;
  return slots_[slot_of(pair)].outcome;
}

void Merger::merge(std::span<int32_t> symbols, Scratch& scratch, std::vector<int32_t>& out) const {
  if (symbols.empty()) return;
  if (symbols.size() <= kMaxScanSymbols) return merge_by_scan(symbols, out);
  if (symbols.size() >= UINT32_MAX) sdk::fail(sdk::Status::kBadArgument, "a word has 4 GiB or more");
  const size_t start = out.size();
  for (size_t window = kFirstWindowSymbols; !merge_by_windows(symbols, window, scratch, out); window *= 8) {
    out.resize(start);
  }
}

void Merger::merge_by_scan(std::span<int32_t> symbols, std::vector<int32_t>& out) const {
  // A key is a pair's rank and position, so the least key is the next merge. Merged symbols leave gaps.
  uint64_t keys[kMaxScanSymbols];
  int32_t results[kMaxScanSymbols];
  const size_t count = symbols.size();
  const auto look_up = [&](size_t left, size_t right) {
    const Outcome outcome = find(symbols[left], symbols[right]);
    keys[left] = outcome == kNone ? kNone : uint64_t{rank_of(outcome)} << 32 | left;
    results[left] = token_of(outcome);
  };
  for (size_t i = 0; i + 1 < count; ++i) prefetch(symbols[i], symbols[i + 1]);
  for (size_t i = 0; i + 1 < count; ++i) look_up(i, i + 1);
  uint64_t alive = ~uint64_t{0} >> (64 - count);
  for (;;) {
    uint64_t best = kNone;
    for (size_t i = 0; i + 1 < count; ++i) best = std::min(best, keys[i]);
    if (best == kNone) break;
    const size_t left = static_cast<uint32_t>(best);
    const uint64_t above = ~uint64_t{1} << left;
    const size_t right = std::countr_zero(alive & above);
    symbols[left] = results[left];
    alive &= ~(uint64_t{1} << right);
    keys[left] = keys[right] = kNone;
    const size_t before = left == 0 ? 0 : 63 - std::countl_zero(alive & ~above >> 1);
    prefetch(symbols[before], symbols[left]);
    if ((alive & above) != 0) look_up(left, std::countr_zero(alive & above));
    if (left != 0) look_up(before, left);
  }
  for (; alive != 0; alive &= alive - 1) out.push_back(symbols[std::countr_zero(alive)]);
}

// Leaves the result in `scratch.nodes`, as a list from the first. A node stays at its first symbol's index.
void Merger::merge_by_heap(std::span<const int32_t> symbols, Scratch& scratch) const {
  std::vector<Scratch::Node>& nodes = scratch.nodes;
  std::vector<uint64_t>& heap = scratch.heap;
  const auto count = static_cast<uint32_t>(symbols.size());
  const auto look_up = [&](uint32_t left) {
    Scratch::Node& node = nodes[left];
    node.outcome = node.next == count ? kNone : find(node.token, nodes[node.next].token);
    if (node.outcome == kNone) return;
    heap.push_back(uint64_t{rank_of(node.outcome)} << 32 | left);
    std::ranges::push_heap(heap, std::greater());
  };
  nodes.resize(count);
  for (uint32_t i = 0; i < count; ++i) nodes[i] = {symbols[i], i - 1, i + 1, kNone};
  for (uint32_t i = 0; i < count; ++i) look_up(i);
  while (!heap.empty()) {
    std::ranges::pop_heap(heap, std::greater());
    const uint64_t key = heap.back();
    heap.pop_back();
    const auto left = static_cast<uint32_t>(key);
    Scratch::Node& node = nodes[left];
    if (rank_of(node.outcome) != rank_of(key)) continue;  // The pair has changed since.
    node.token = token_of(node.outcome);
    nodes[node.next].outcome = kNone;
    node.next = nodes[node.next].next;
    if (node.next != count) nodes[node.next].previous = left;
    look_up(left);
    if (left != 0) look_up(node.previous);
  }
}

// A sequence of tokens is the result exactly if every two neighbours, merged afresh from their symbols, come
// out as themselves: the first merge across a boundary would also happen with those two alone. So windows
// are merged one by one, each without its unsure end, and only the seams are checked. False if one fails.
bool Merger::merge_by_windows(std::span<const int32_t> symbols, size_t window, Scratch& scratch,
                              std::vector<int32_t>& out) const {
  size_t last_begin = 0;  // Of the last token so far.
  for (size_t begin = 0; begin < symbols.size();) {
    const size_t count = std::min(window, symbols.size() - begin);
    const size_t sure = begin + count == symbols.size() ? count : count - count / 8;
    merge_by_heap(symbols.subspan(begin, count), scratch);
    const std::span seam = symbols.subspan(last_begin, begin - last_begin + scratch.nodes[0].next);
    const size_t seam_offset = begin - last_begin;
    size_t node = 0;
    for (; node < sure; node = scratch.nodes[node].next) {
      out.push_back(scratch.nodes[node].token);
      last_begin = begin + node;
    }
    if (begin != 0) {
      merge_by_heap(seam, scratch);
      if (scratch.nodes[0].next != seam_offset) return false;
    }
    begin += node;
  }
  return true;
}

}  // namespace aprhost::tokenizers
