#include "libs/diagnose/likelihood.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "libs/engine/score.hpp"

namespace aprhost::diagnose {
namespace {

// Feeds the tokens from `first` up to `end`, and returns their logits.
std::vector<float> predict(engine::Scorer& scorer, std::span<const int32_t> tokens, size_t first, size_t end,
                           Mean& surprise) {
  std::vector<float> logits;
  scorer.feed(tokens.subspan(first, end - first),
              [&](std::span<const float> more) { logits.insert(logits.end(), more.begin(), more.end()); });
  const size_t width = logits.size() / (end - first);
  for (size_t position = first; position < end; ++position) {
    const auto row = std::span(logits).subspan((position - first) * width, width);
    const double total = log_partition(row);
    if (std::isnan(total)) {
      sdk::fail(sdk::Status::kInferenceFailed, "a logit at position ", position,
                " is not finite; 'aprhost trace --payload' shows where that begins");
    }
    surprise.add(total - row[tokens[position + 1]]);
  }
  return logits;
}

}  // namespace

double log_partition(std::span<const float> logits) {
  const float peak = logits[best_token(logits)];
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - peak);
  return peak + std::log(sum);
}

size_t best_token(std::span<const float> logits) {
  return std::max_element(logits.begin(), logits.end()) - logits.begin();
}

std::vector<float> last_logits(core::Program& program, std::span<const int32_t> tokens) {
  std::vector<float> last;
  engine::Scorer(program, tokens.size()).feed(tokens, [&](std::span<const float> logits) {
    last.assign(logits.end() - program.vocabulary_size(), logits.end());
  });
  return last;
}

void Mean::add(double value) {
  ++count_;
  sum_ += value;
  squares_ += value * value;
}

double Mean::standard_error() const {
  return count_ < 2 ? 0 : std::sqrt(std::max(squares_ / count_ - value() * value(), 0.0) / (count_ - 1));
}

void Divergence::add(std::span<const float> baseline, std::span<const float> logits, size_t row_count) {
  const size_t width = std::min(baseline.size(), logits.size()) / row_count;
  for (size_t row = 0; row < row_count; ++row) {
    const auto p = baseline.subspan(row * (baseline.size() / row_count), width);
    const auto q = logits.subspan(row * (logits.size() / row_count), width);
    const double p_total = log_partition(p);
    const double q_total = log_partition(q);
    double sum = 0;
    for (size_t i = 0; i < width; ++i) {
      sum += std::exp(static_cast<float>(p[i] - p_total)) * ((p[i] - p_total) - (q[i] - q_total));
    }
    sum = std::isnan(sum) ? INFINITY : std::max(sum, 0.0);
    kl.add(sum);
    largest_kl = std::max(largest_kl, sum);
    agreement.add(std::isfinite(sum) && best_token(p) == best_token(q) ? 1 : 0);
  }
}

void Likelihood::add(core::Program& program, core::Program* baseline, std::span<const int32_t> tokens) {
  engine::Scorer scorer(program, tokens.size());
  std::optional<engine::Scorer> baseline_scorer;
  if (baseline != nullptr) baseline_scorer.emplace(*baseline, tokens.size());
  for (size_t first = 0, end = 0; first + 1 < tokens.size(); first = end) {
    end = std::min<size_t>(first + program.limits().max_outputs, tokens.size() - 1);
    const std::vector<float> logits = predict(scorer, tokens, first, end, surprise);
    if (!baseline_scorer) continue;
    divergence.add(predict(*baseline_scorer, tokens, first, end, baseline_surprise), logits, end - first);
  }
}

}  // namespace aprhost::diagnose
