#include "libs/grammar/repeats.hpp"

#include <algorithm>
#include <bit>

namespace aprhost::grammar {
namespace {

// With more tokens allowed, the reply is inside a string, and only a quote can finish anything.
constexpr int kFewTokens = 2000;

}  // namespace

void Repeats::forbid(const TokenIndex& index, Matcher& matcher, Matcher::State state,
                     TokenSet& allowed) const {
  if (seen_.empty()) return;
  int count = 0;
  for (const uint64_t word : allowed) count += std::popcount(word);
  if (count > kFewTokens) {
    const Matcher::Focus focus = matcher.focus(state);
    if (!focus.is_distinct || focus.depth >= seen_.size()) return;
    const auto next = seen_[focus.depth].lower_bound(current_);
    if (next == seen_[focus.depth].end() || !next->starts_with(current_)) return;
  }
  TokenSet left = allowed;
  for (size_t word = 0; word < allowed.size(); ++word) {
    for (uint64_t rest = allowed[word] & (count > kFewTokens ? index.quoted()[word] : ~uint64_t{0});
         rest != 0; rest &= rest - 1) {
      const int bit = std::countr_zero(rest);
      if (finishes_one(matcher, state, index.bytes(static_cast<int32_t>(word * 64 + bit))))
        left[word] ^= uint64_t{1} << bit;
    }
  }
  if (std::ranges::any_of(left, [](uint64_t word) { return word != 0; })) allowed = std::move(left);
}

bool Repeats::finishes_one(Matcher& matcher, Matcher::State state, std::string_view bytes) const {
  std::string_view earlier = current_;
  std::string text;
  size_t open_count = seen_.size();
  for (const char byte : bytes) {
    const Matcher::Focus before = matcher.focus(state);
    state = matcher.after_byte(state, static_cast<uint8_t>(byte));
    const Matcher::Focus after = matcher.focus(state);
    if (after.is_distinct) {
      text += byte;
    } else if (before.is_distinct) {
      if (!before.is_contested && before.depth < open_count &&
          seen_[before.depth].contains(std::string(earlier) + text))
        return true;
      earlier = {};
      text.clear();
    }
    open_count = std::min<size_t>(open_count, after.depth + 1);
  }
  return false;
}

void Repeats::follow(Matcher::Focus before, char byte, Matcher::Focus after) {
  if (after.is_distinct) {
    current_ += byte;
  } else if (before.is_distinct) {
    seen_.resize(before.depth + 1);
    seen_.back().insert(current_);
    current_.clear();
  }
  while (!seen_.empty() && (seen_.size() > after.depth + 1U || seen_.back().empty())) seen_.pop_back();
}

}  // namespace aprhost::grammar
