#include "libs/engine/drafter.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace aprhost::engine {
namespace {

class LookupDrafter final : public Drafter {
 public:
  void start(std::span<const int32_t> prompt, const CacheScope&) override {
    latest_end_.clear();
    previous_end_.clear();
    index(prompt);
  }

  void propose(std::span<const int32_t> tokens, size_t most, std::vector<int32_t>& draft) override {
    index(tokens);
    size_t best_end = 0;
    size_t best_length = 0;
    size_t end = previous_end_[tokens.size()];
    for (size_t tried = 0; end != 0 && tried < kMaxOccurrences; ++tried, end = previous_end_[end]) {
      size_t length = 0;
      while (length < std::min(end, kMaxMatch) &&
             tokens[end - 1 - length] == tokens[tokens.size() - 1 - length]) {
        ++length;
      }
      if (length > best_length) std::tie(best_end, best_length) = std::pair(end, length);
    }
    if (best_length < kKeyTokens) return;
    // The longer the text has matched, the longer it is likely to go on matching.
    const size_t first = draft.size();
    for (size_t from = best_end; from < best_end + std::min(most, best_length + 1); ++from) {
      draft.push_back(from < tokens.size() ? tokens[from] : draft[first + from - tokens.size()]);
    }
  }

 private:
  static constexpr size_t kKeyTokens = 2;
  static constexpr size_t kMaxOccurrences = 64;
  static constexpr size_t kMaxMatch = 64;

  void index(std::span<const int32_t> tokens) {
    const size_t first = std::max(previous_end_.size(), kKeyTokens);
    previous_end_.resize(tokens.size() + 1);
    for (size_t end = first; end <= tokens.size(); ++end) {
      uint64_t key = 0;
      for (const int32_t token : tokens.subspan(end - kKeyTokens, kKeyTokens)) key = key << 21 ^ token;
      previous_end_[end] = std::exchange(latest_end_[key], end);
    }
  }

  std::unordered_map<uint64_t, size_t> latest_end_;  // By the tokens that end there.
  std::vector<size_t> previous_end_;                 // By end: where the same tokens last ended, or zero.
};

class ModelDrafter final : public Drafter {
 public:
  ModelDrafter(std::unique_ptr<core::Program> program, uint32_t token_limit)
      : program_(std::move(program)),
        cache_(*program_),
        token_limit_(std::min(token_limit, program_->vocabulary_size())) {}

  void start(std::span<const int32_t> prompt, const CacheScope& scope) override {
    cache_.keep(std::exchange(sequence_, {.scope = scope}));
    if (!fits(prompt)) return;
    append(prompt);
    cache_.reuse(sequence_, {});
    feed(sequence_);
  }

  void propose(std::span<const int32_t> tokens, size_t most, std::vector<int32_t>& draft) override {
    if (!fits(tokens)) return;
    append(tokens.subspan(sequence_.tokens.size()));
    feed(sequence_);
    // A state cannot be taken back, so the guesses go to a copy of the sequence.
    Sequence guessed = cache_.share(sequence_);
    // An unsure guess is likely wrong, and makes all that follow it worthless.
    const auto is_sure = [&] {
      return top_[0].logit - top_[1].logit >= kSureMargin && top_[0].token < token_limit_;
    };
    for (size_t count = 1; count <= most && is_sure(); ++count) {
      draft.push_back(top_[0].token);
      if (count == most) break;
      guessed.tokens.push_back(top_[0].token);
      feed(guessed);
    }
    cache_.release(guessed);
  }

 private:
  static constexpr float kSureMargin = 1;  // Between the best two logits.

  bool fits(std::span<const int32_t> tokens) const {
    return tokens.size() + kMaxDraftTokens <= program_->limits().max_positions;
  }

  // An id in the other model's padding has no embedding here. Any stand-in only costs a few guesses.
  void append(std::span<const int32_t> tokens) {
    for (const int32_t token : tokens) sequence_.tokens.push_back(token < token_limit_ ? token : 0);
    cache_.grow_to(sequence_, sequence_.tokens.size());
  }

  void feed(Sequence& sequence) {
    while (sequence.cached_count < sequence.tokens.size()) {
      const auto rest = std::span(sequence.tokens).subspan(sequence.cached_count);
      const size_t count = std::min<size_t>(rest.size(), program_->limits().max_rows);
      batch_.clear();
      cache_.add(batch_, sequence, rest.first(count), 1);
      program_->step(batch_, std::size(top_), top_);
      cache_.commit(sequence, count, count);
    }
  }

  std::unique_ptr<core::Program> program_;
  Cache cache_;
  int32_t token_limit_;
  Sequence sequence_;
  core::Batch batch_;
  aprh_candidate top_[2] = {};  // After the last token fed.
};

}  // namespace

std::unique_ptr<Drafter> lookup_drafter() { return std::make_unique<LookupDrafter>(); }

std::unique_ptr<Drafter> model_drafter(std::unique_ptr<core::Program> program, uint32_t token_limit) {
  return std::make_unique<ModelDrafter>(std::move(program), token_limit);
}

}  // namespace aprhost::engine
