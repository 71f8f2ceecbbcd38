#include "libs/grammar/completion.hpp"

#include <algorithm>
#include <limits>

namespace aprhost::grammar {

void keep_string_endings(const TokenIndex& index, const TokenSet& allowed, std::span<float> logits) {
  for (const auto& [token, shorter] : index.quote_cuts()) {
    if (has_token(allowed, shorter) && !has_token(allowed, token) &&
        std::max(token, shorter) < std::ssize(logits))
      logits[shorter] = std::max(logits[shorter], logits[token]);
  }
}

void keep_number_endings(const TokenIndex& index, const TokenSet& allowed, std::span<float> logits) {
  if (!is_few(allowed)) return;
  float most = -std::numeric_limits<float>::infinity();
  float* best = nullptr;
  for (const int32_t token : index.punctuation()) {
    if (token >= std::ssize(logits)) continue;
    if (!has_token(allowed, token)) {
      most = std::max(most, logits[token]);
      continue;
    }
    const std::string_view bytes = index.bytes(token);
    const bool ends = bytes.empty() || bytes.find_first_of(",]} \t\n") == 0;
    if (ends && (best == nullptr || logits[token] > *best)) best = &logits[token];
  }
  if (best != nullptr) *best = std::max(*best, most);
}

bool wants_to_close(const TokenIndex& index, const TokenSet& allowed, std::span<const float> logits) {
  if (is_few(allowed)) return false;
  int32_t best = -1;
  for (const int32_t token : index.closing_tokens()) {
    if (token < std::ssize(logits) && (best < 0 || logits[token] > logits[best])) best = token;
  }
  if (best < 0 || has_token(allowed, best)) return false;
  const auto rivals = logits.first(std::min(logits.size(), index.size()));
  return std::ranges::all_of(
      rivals, [&](const float& logit) { return logit < logits[best] || &logit == &logits[best]; });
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
