#include "libs/engine/sampler.hpp"

#include <algorithm>

#include "aprhost/sdk/error.hpp"

namespace aprhost::engine {
namespace {

// Selecting more than this in the backend would cost more than handing over all logits.
constexpr uint32_t kMaxCandidates = 256;

// Taken from a suppressed token's logit. It is finite, so that a mask that allows only such tokens is no dead
// end.
constexpr float kSuppression = 1e4F;

}  // namespace

void require_token(int32_t token, uint32_t vocabulary_size) {
  if (static_cast<uint32_t>(token) >= vocabulary_size) {
    sdk::fail(sdk::Status::kBadArgument, "token id ", token, " is outside the vocabulary of ",
              vocabulary_size);
  }
}

Sampler::Sampler(Sampling sampling, uint32_t vocabulary_size)
    : sampling_(std::move(sampling)),
      kept_count_(sampling_.temperature == 0 ? 1 : std::min(sampling_.top_k, vocabulary_size)),
      most_candidates_(std::min(kMaxCandidates, vocabulary_size)),
      random_(sampling_.seed),
      best_(std::max(kept_count_, 1U)) {
  for (const auto& [token, bias] : sampling_.logit_bias) require_token(token, vocabulary_size);
  for (const int32_t token : sampling_.suppressed_tokens) require_token(token, vocabulary_size);
  for (const int32_t token : sampling_.suppressed_first_tokens) require_token(token, vocabulary_size);
}

uint32_t Sampler::candidates_needed() const {
  const bool changes_logits =
      sampling_.repeat_penalty != 1 || counts_tokens() || !sampling_.logit_bias.empty();
  const size_t count =
      kept_count_ + sampling_.suppressed_tokens.size() + sampling_.suppressed_first_tokens.size();
  return !changes_logits && kept_count_ != 0 && count <= most_candidates_ ? count : 0;
}

int32_t Sampler::sample(std::span<float> logits, std::span<const int32_t> history, const Workers& workers) {
  for (const auto& [token, bias] : sampling_.logit_bias) logits[token] += bias;
  if (sampling_.repeat_penalty != 1) penalise(logits, history);
  for (const auto& [token, count] : drawn_counts_) {
    logits[token] -= sampling_.presence_penalty + sampling_.frequency_penalty * count;
  }
  for (const int32_t token : sampling_.suppressed_tokens) logits[token] -= kSuppression;
  for (const int32_t token : sampling_.suppressed_first_tokens) logits[token] -= kSuppression;
  sampling_.suppressed_first_tokens.clear();
  passes_.select_top(logits, best_, workers);
  const int32_t token = kept_count_ != 0 ? sample_from_best() : sample_from_all(logits, workers);
  if (counts_tokens()) ++drawn_counts_[token];
  return token;
}

int32_t Sampler::sample(std::span<const aprh_candidate> best) {
  require_finite(best.front());
  const auto is_suppressed = [this](const aprh_candidate& candidate) {
    return std::ranges::count(sampling_.suppressed_tokens, candidate.token) != 0 ||
           std::ranges::count(sampling_.suppressed_first_tokens, candidate.token) != 0;
  };
  auto next = best.begin();
  for (aprh_candidate& kept : best_) {
    next = std::find_if_not(next, best.end(), is_suppressed);
    kept = *next++;
  }
  sampling_.suppressed_first_tokens.clear();
  return sample_from_best();
}

void Sampler::penalise(std::span<float> logits, std::span<const int32_t> history) {
  is_penalised_.resize(logits.size());
  const auto window = history.last(std::min<size_t>(history.size(), sampling_.repeat_window));
  for (const int32_t token : window) {
    if (is_penalised_[token]) continue;
    is_penalised_[token] = true;
    float& logit = logits[token];
    logit = logit > 0 ? logit / sampling_.repeat_penalty : logit * sampling_.repeat_penalty;
  }
  std::fill(is_penalised_.begin(), is_penalised_.end(), false);
}

int32_t Sampler::sample_from_best() {
  const aprh_candidate& first = best_.front();
  require_finite(first);
  if (kept_count_ == 1) return first.token;
  pool_.clear();
  double total = 0;
  for (const aprh_candidate& candidate : best_) {
    pool_.push_back(
        {candidate.token, exp_of_negative((candidate.logit - first.logit) / sampling_.temperature)});
    total += pool_.back().weight;
  }
  return draw(total);
}

int32_t Sampler::sample_from_all(std::span<float> logits, const Workers& workers) {
  require_finite(best_.front());
  const double total = passes_.weigh(logits, best_.front().logit, sampling_.temperature, logits, workers);
  if (sampling_.top_p < 1) {
    // The tokens below this weight together hold less than top-p leaves out.
    const double negligible = total * (1 - sampling_.top_p) / logits.size();
    const auto least = std::max<float>(negligible, sampling_.min_p);
    // Usually a few of the rest hold all that it keeps, and only they need sorting.
    float bound = 1;
    do {
      bound = std::max(bound / 16, least);
    } while (passes_.find_heavy(logits, bound, pool_) < sampling_.top_p * total && bound > least);
    passes_.sort(pool_);
  } else if (sampling_.min_p > 0) {
    passes_.find_heavy(logits, sampling_.min_p, pool_);
  } else {
    return passes_.find_sum(logits, random_share_of(total));
  }
  return draw(total);
}

double Sampler::random_share_of(double weight) {
  return weight * static_cast<double>(random_() >> 11) * 0x1p-53;
}

int32_t Sampler::draw(double total_weight) {
  double kept_weight = 0;
  size_t kept = 0;
  do {
    kept_weight += pool_[kept++].weight;
  } while (kept < pool_.size() && pool_[kept].weight >= sampling_.min_p &&
           (sampling_.top_p == 1 || kept_weight < sampling_.top_p * total_weight));

  const double target = random_share_of(kept_weight);
  double below = 0;
  for (size_t i = 0; i + 1 < kept; ++i) {
    below += pool_[i].weight;
    if (below > target) return pool_[i].token;
  }
  return pool_[kept - 1].token;
}

}  // namespace aprhost::engine
