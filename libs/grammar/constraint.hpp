// Holds sampling to a grammar.
#pragma once

#include <memory>
#include <unordered_map>

#include "libs/engine/constraint.hpp"
#include "libs/grammar/repeats.hpp"
#include "libs/grammar/token_index.hpp"

namespace aprhost::grammar {

// Stop tokens are allowed when the text matches `root`, and only then.
class GrammarConstraint final : public engine::Constraint {
 public:
  static constexpr size_t kCacheBytes = size_t{8} << 20;

  // The grammar is settled. What it has learnt of states and their masks is dropped whenever it passes
  // `cache_bytes`.
  GrammarConstraint(std::shared_ptr<const TokenIndex> index, std::shared_ptr<const Grammar> grammar,
                    Grammar::Id root, size_t cache_bytes = kCacheBytes);
  GrammarConstraint(const GrammarConstraint&) = delete;
  GrammarConstraint& operator=(const GrammarConstraint&) = delete;

  void mask(std::span<float> logits) override;
  void accept(int32_t token) override;
  // Of the matcher, in the last call of either.
  size_t steps() const { return matcher_.steps(); }

 private:
  std::shared_ptr<const TokenIndex> index_;
  std::shared_ptr<const Grammar> grammar_;
  Matcher matcher_;
  Matcher::State state_;
  std::unordered_map<Matcher::State, TokenSet> masks_;
  Outlooks outlooks_;
  Repeats repeats_;
  bool is_completing_ = false;  // See completion.hpp.
  bool follows_digit_ = false;
  size_t cache_bytes_;
  size_t state_bytes_ = 0;  // What the state alone took when the rest was last dropped.
};

}  // namespace aprhost::grammar
