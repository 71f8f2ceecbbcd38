#include "libs/grammar/repeats.hpp"

#include <algorithm>

namespace aprhost::grammar {

void Repeats::forbid(const TokenIndex& index, Matcher& matcher, Matcher::State state,
                     TokenSet& allowed) const {
  if (seen_.empty()) return;
  const bool is_in_string = !is_few(allowed);
  if (is_in_string) {
    const Matcher::Focus focus = matcher.focus(state);
    if (!focus.is_distinct || focus.depth >= seen_.size()) return;
    const auto next = seen_[focus.depth].lower_bound(current_);
    if (next == seen_[focus.depth].end() || !next->starts_with(current_)) return;
  }
  take_out(allowed, is_in_string ? index.quoted() : allowed,
           [&](int32_t token) { return finishes_one(matcher, state, index.bytes(token)); });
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
