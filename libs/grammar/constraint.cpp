#include "libs/grammar/constraint.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "libs/grammar/completion.hpp"

namespace aprhost::grammar {
namespace {

constexpr float kForbidden = -std::numeric_limits<float>::infinity();

// Says whether any logit is left.
bool keep_only(const TokenSet& allowed, std::span<float> logits) {
  std::array<float, 64> forbidden{};
  forbidden.fill(kForbidden);
  uint64_t any = 0;
  for (size_t first = 0; first < logits.size(); first += 64) {
    const size_t count = std::min<size_t>(64, logits.size() - first);
    const uint64_t present = ~uint64_t{0} >> (64 - count);
    const uint64_t word = first / 64 < allowed.size() ? allowed[first / 64] & present : 0;
    any |= word;
    if (word == 0) {
      std::copy_n(forbidden.begin(), count, &logits[first]);
      continue;
    }
    for (uint64_t rest = ~word & present; rest != 0; rest &= rest - 1) {
      logits[first + std::countr_zero(rest)] = kForbidden;
    }
  }
  return any != 0;
}

}  // namespace

GrammarConstraint::GrammarConstraint(std::shared_ptr<const TokenIndex> index,
                                     std::shared_ptr<const Grammar> grammar, Grammar::Id root,
                                     size_t cache_bytes)
    : index_(std::move(index)),
      grammar_(std::move(grammar)),
      matcher_(*grammar_),
      state_(matcher_.start(root)),
      cache_bytes_(cache_bytes) {}

void GrammarConstraint::mask(std::span<float> logits) {
  matcher_.renew_allowance();
  auto known = masks_.find(state_);
  if (known == masks_.end())
    known = masks_.emplace(state_, index_->allowed(matcher_, state_, outlooks_)).first;
  TokenSet allowed = known->second;
  repeats_.forbid(*index_, matcher_, state_, allowed);
  const Matcher::Focus focus = matcher_.focus(state_);
  keep_string_endings(*index_, allowed, logits);
  if (follows_digit_ && !focus.is_in_string) keep_number_endings(*index_, allowed, logits);
  if (focus.distance > 0 && (is_completing_ || wants_to_close(*index_, allowed, logits))) {
    // A listed name or value may end here, whatever a pattern beside it needs.
    is_completing_ = matcher_.after_byte(state_, '"') == Matcher::kDead || is_completing_;
    if (is_completing_) keep_nearer(*index_, matcher_, state_, allowed);
  }
  if (!keep_only(allowed, logits)) {
    sdk::fail(sdk::Status::kInferenceFailed, "the model has no token that goes on as the schema demands");
  }
}

void GrammarConstraint::accept(int32_t token) {
  matcher_.renew_allowance();
  const std::string_view bytes = index_->bytes(token);
  Matcher::State next = bytes.empty() ? matcher_.after_token(state_, token) : state_;
  for (const char byte : bytes) {
    const Matcher::Focus before = matcher_.focus(next);
    next = matcher_.after_byte(next, static_cast<uint8_t>(byte));
    repeats_.follow(before, byte, matcher_.focus(next));
    if (matcher_.focus(next).distance == 0) is_completing_ = false;
  }
  if (next == Matcher::kDead) {
    sdk::fail(sdk::Status::kInferenceFailed, "the token ", token, " does not go on as the schema demands");
  }
  state_ = next;
  follows_digit_ = !bytes.empty() && bytes.back() >= '0' && bytes.back() <= '9';
  size_t kept_bytes = matcher_.memory_bytes() + (masks_.size() + outlooks_.size()) * index_->size() / 8;
  for (const auto& outlook : outlooks_) kept_bytes += outlook.first.size() * sizeof(char16_t);
  if (kept_bytes <= state_bytes_ + cache_bytes_) return;
  Matcher fresh(*grammar_);
  state_ = fresh.adopt(matcher_, state_);
  matcher_ = std::move(fresh);
  state_bytes_ = matcher_.memory_bytes();
  masks_.clear();
  outlooks_.clear();
}

}  // namespace aprhost::grammar
