#include "libs/engine/sampler.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>

#include "aprhost/sdk/backend.hpp"

namespace aprhost::engine {
namespace {

// Selecting more than this in the backend would cost more than handing over all logits.
constexpr uint32_t kMaxCandidates = 256;

// Taken from a suppressed token's logit. It is finite, so that a mask that allows only such tokens is no dead
// end.
constexpr float kSuppression = 1e4F;

// exp(x) for x <= 0, within 1e-5 of its value; zero below 2^-100. Unlike std::exp, a loop of it vectorises.
float exp_of_negative(float x) {
  const float exponent = std::max(x * std::numbers::log2e_v<float>, -101.0F);
  const auto whole = static_cast<int32_t>(exponent - 0.5F);
  const float r = (exponent - static_cast<float>(whole)) * std::numbers::ln2_v<float>;
  const float series = 1 + r * (1 + r * (1.0F / 2 + r * (1.0F / 6 + r * (1.0F / 24 + r * (1.0F / 120)))));
  return whole < -100 ? 0 : series * std::bit_cast<float>((whole + 127) << 23);
}

void require_finite(const aprh_candidate& best) {
  if (!std::isfinite(best.logit)) {
    sdk::fail(sdk::Status::kInferenceFailed, "the model gave the logit ", best.logit, " for token ",
              best.token, "; its weights may be damaged, or too large for this backend");
  }
}

}  // namespace

void require_token(int32_t token, uint32_t vocabulary_size) {
  if (static_cast<uint32_t>(token) >= vocabulary_size) {
    sdk::fail(sdk::Status::kBadArgument, "token id ", token, " is outside the vocabulary of ",
              vocabulary_size);
  }
}

void log_softmax(std::span<const float> logits, std::vector<float>& logprobs) {
  aprh_candidate best{};
  sdk::select_top(logits, {&best, 1});
  require_finite(best);
  logprobs.resize(logits.size());
  for (size_t i = 0; i < logits.size(); ++i) logprobs[i] = exp_of_negative(logits[i] - best.logit);
  const auto offset = static_cast<float>(std::log(std::accumulate(logprobs.begin(), logprobs.end(), 0.0)));
  for (size_t i = 0; i < logits.size(); ++i) logprobs[i] = logits[i] - best.logit - offset;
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

int32_t Sampler::sample(std::span<float> logits, std::span<const int32_t> history) {
  for (const auto& [token, bias] : sampling_.logit_bias) logits[token] += bias;
  if (sampling_.repeat_penalty != 1) penalise(logits, history);
  for (const auto& [token, count] : drawn_counts_) {
    logits[token] -= sampling_.presence_penalty + sampling_.frequency_penalty * count;
  }
  for (const int32_t token : sampling_.suppressed_tokens) logits[token] -= kSuppression;
  for (const int32_t token : sampling_.suppressed_first_tokens) logits[token] -= kSuppression;
  sampling_.suppressed_first_tokens.clear();
  sdk::select_top(logits, best_);
  const int32_t token = kept_count_ != 0 ? sample_from_best() : sample_from_all(logits);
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

int32_t Sampler::sample_from_all(std::span<float> logits) {
  require_finite(best_.front());
  const float peak = best_.front().logit;
  const float temperature = sampling_.temperature;
  for (float& value : logits) value = exp_of_negative((value - peak) / temperature);
  double total = 0;
  for (const float weight : logits) total += weight;

  // The tokens below this weight together hold less than top-p leaves out, so only the rest need sorting.
  const double negligible = total * (1 - sampling_.top_p) / logits.size();
  const auto least = std::max<float>(negligible, sampling_.min_p);
  pool_.clear();
  for (size_t token = 0; token < logits.size(); ++token) {
    if (logits[token] >= least) pool_.push_back({static_cast<int32_t>(token), logits[token]});
  }
  if (sampling_.top_p < 1) std::ranges::stable_sort(pool_, std::greater(), &Weighted::weight);
  return draw(total);
}

int32_t Sampler::draw(double total_weight) {
  double kept_weight = 0;
  size_t kept = 0;
  do {
    kept_weight += pool_[kept++].weight;
  } while (kept < pool_.size() && pool_[kept].weight >= sampling_.min_p &&
           (sampling_.top_p == 1 || kept_weight < sampling_.top_p * total_weight));

  const double target = kept_weight * static_cast<double>(random_() >> 11) * 0x1p-53;
  double below = 0;
  for (size_t i = 0; i + 1 < kept; ++i) {
    below += pool_[i].weight;
    if (below > target) return pool_[i].token;
  }
  return pool_[kept - 1].token;
}

}  // namespace aprhost::engine
