#include "libs/grammar/completion.hpp"

#include <algorithm>
#include <limits>

namespace aprhost::grammar {

bool wants_to_close(const TokenIndex& index, const TokenSet& allowed, std::span<const float> logits) {
  if (is_few(allowed)) return false;
  float closing = -std::numeric_limits<float>::infinity();
  for (const int32_t token : index.closing_tokens()) {
    if (static_cast<size_t>(token) < logits.size()) closing = std::max(closing, logits[token]);
  }
  for (size_t token = 0; token < std::min(logits.size(), index.size()); ++token) {
    if (logits[token] >= closing && (allowed[token / 64] >> token % 64 & 1) != 0) return false;
  }
  return true;
}

void keep_nearer(const TokenIndex& index, Matcher& matcher, Matcher::State state, TokenSet& allowed) {
  const uint8_t distance = matcher.focus(state).distance;
  take_out(allowed, allowed, [&](int32_t token) {
    Matcher::State next = state;
    for (const char byte : index.bytes(token)) next = matcher.after_byte(next, static_cast<uint8_t>(byte));
    return matcher.focus(next).distance >= distance;
  });
}

}  // namespace aprhost::grammar
