#include "libs/engine/sampling/passes.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

#include "aprhost/sdk/backend.hpp"

namespace aprhost::engine {
namespace {

constexpr size_t kBlockTokens = 64;
constexpr uint32_t kGrainBlocks = 64;  // A microsecond or two of work.

size_t count_blocks(size_t token_count) { return (token_count + kBlockTokens - 1) / kBlockTokens; }

template <class Value>
std::span<Value> block_of(std::span<Value> row, size_t block) {
  return row.subspan(block * kBlockTokens, std::min(kBlockTokens, row.size() - block * kBlockTokens));
}

// Unlike std::exp, a loop of it vectorises.
[[gnu::always_inline]] inline float vector_exp(float x) {
  const float exponent = std::max(x * std::numbers::log2e_v<float>, -101.0F);
  const auto whole = static_cast<int32_t>(exponent - 0.5F);
  const float r = (exponent - static_cast<float>(whole)) * std::numbers::ln2_v<float>;
  const float series = 1 + r * (1 + r * (1.0F / 2 + r * (1.0F / 6 + r * (1.0F / 24 + r * (1.0F / 120)))));
  return whole < -100 ? 0 : series * std::bit_cast<float>((whole + 127) << 23);
}

// The compiler may not reorder a maximum or a sum of floats, so these two state the lanes.
using Quad = float __attribute__((vector_size(16), aligned(4), may_alias));

float peak_of(std::span<const float> block) {
  Quad peaks = Quad{} - INFINITY;
  decltype(peaks > 0) has_nan = {};
  size_t i = 0;
  for (; i + 4 <= block.size(); i += 4) {
    const Quad logits = *reinterpret_cast<const Quad*>(&block[i]);
    peaks = peaks > logits ? peaks : logits;
    has_nan |= logits != logits;  // NOLINT(misc-redundant-expression)
  }
  float peak = std::max(std::max(peaks[0], peaks[1]), std::max(peaks[2], peaks[3]));
  if ((has_nan[0] | has_nan[1] | has_nan[2] | has_nan[3]) != 0) return NAN;
  for (; i < block.size(); ++i) peak = std::isnan(block[i]) ? NAN : std::max(peak, block[i]);
  return peak;
}

double sum_of(std::span<const float> block) {
  double sums[4] = {};
  size_t i = 0;
  for (; i + 4 <= block.size(); i += 4) {
    for (size_t lane = 0; lane < 4; ++lane) sums[lane] += block[i + lane];
  }
  return std::accumulate(block.begin() + i, block.end(), (sums[0] + sums[1]) + (sums[2] + sums[3]));
}

}  // namespace

float exp_of_negative(float x) { return vector_exp(x); }

void require_finite(const aprh_candidate& best) {
  if (!std::isfinite(best.logit)) {
    sdk::fail(sdk::Status::kInferenceFailed, "the model gave the logit ", best.logit, " for token ",
              best.token, "; its weights may be damaged, or too large for this backend");
  }
}

// The best tokens lie in as many of the best blocks.
void Passes::select_top(std::span<const float> logits, std::span<aprh_candidate> top,
                        const Workers& workers) {
  if (top.size() >= count_blocks(logits.size())) return sdk::select_top(logits, top);
  peaks_.resize(count_blocks(logits.size()));
  workers.run(peaks_.size(), kGrainBlocks, [&](size_t begin, size_t end, uint32_t) {
    for (size_t block = begin; block < end; ++block) peaks_[block] = peak_of(block_of(logits, block));
  });
  best_blocks_.resize(top.size());
  sdk::select_top(peaks_, best_blocks_);
  std::ranges::sort(best_blocks_, {},
                    &aprh_candidate::token);  // Equal logits keep the order of their tokens.
  finalists_.clear();
  for (const aprh_candidate& best : best_blocks_) {
    const std::span<const float> block = block_of(logits, best.token);
    finalists_.insert(finalists_.end(), block.begin(), block.end());
  }
  sdk::select_top(finalists_, top);
  for (aprh_candidate& best : top) {
    const size_t block = best_blocks_[best.token / kBlockTokens].token;
    best.token = static_cast<int32_t>(block * kBlockTokens + best.token % kBlockTokens);
  }
}

void Passes::log_softmax(std::span<const float> logits, std::vector<float>& logprobs,
                         const Workers& workers) {
  aprh_candidate best{};
  select_top(logits, {&best, 1}, workers);
  require_finite(best);
  logprobs.resize(logits.size());
  const auto offset = static_cast<float>(std::log(weigh(logits, best.logit, 1, logprobs, workers)));
  workers.run(sums_.size(), kGrainBlocks, [&](size_t begin, size_t end, uint32_t) {
    const size_t first = begin * kBlockTokens;
    const size_t last = std::min(end * kBlockTokens, logits.size());
    std::transform(logits.begin() + first, logits.begin() + last, logprobs.begin() + first,
                   [peak = best.logit, offset](float logit) { return logit - peak - offset; });
  });
}

double Passes::weigh(std::span<const float> logits, float peak, float temperature, std::span<float> weights,
                     const Workers& workers) {
  sums_.resize(count_blocks(logits.size()));
  workers.run(sums_.size(), kGrainBlocks, [&](size_t begin, size_t end, uint32_t) {
    for (size_t block = begin; block < end; ++block) {
      const std::span<float> out = block_of(weights, block);
      std::ranges::transform(block_of(logits, block), out.begin(), [peak, temperature](float logit) {
        return vector_exp((logit - peak) / temperature);
      });
      sums_[block] = sum_of(out);
    }
  });
  return std::accumulate(sums_.begin(), sums_.end(), 0.0);
}

double Passes::find_heavy(std::span<const float> weights, float least, std::vector<Weighted>& found) const {
  found.clear();
  double sum = 0;
  for (size_t block = 0; block < sums_.size(); ++block) {
    if (sums_[block] < least) continue;
    for (const float& weight : block_of(weights, block)) {
      if (weight < least) continue;
      found.push_back({static_cast<int32_t>(&weight - weights.data()), weight});
      sum += weight;
    }
  }
  return sum;
}

int32_t Passes::find_sum(std::span<const float> weights, double target) const {
  // Rounding may leave the target beyond the end of a sum. The last token with any weight takes that.
  const auto find = [&](const auto& parts) {
    size_t found = 0;
    double before = 0;
    double sum = 0;
    for (size_t i = 0; i < parts.size() && sum <= target; sum += parts[i++]) {
      if (parts[i] == 0) continue;
      found = i;
      before = sum;
    }
    target = std::max(target - before, 0.0);
    return found;
  };
  const size_t block = find(sums_);
  return static_cast<int32_t>(block * kBlockTokens + find(block_of(weights, block)));
}

// A high temperature leaves tens of thousands, which comparisons would take milliseconds to sort. This is a
// radix sort: floats from 0 to 1 have the order of their low 30 bits.
void Passes::sort(std::vector<Weighted>& tokens) {
  constexpr uint32_t kDigitBits = 10;
  sorted_.resize(tokens.size());
  for (uint32_t shift = 0; shift < 3 * kDigitBits; shift += kDigitBits) {
    std::array<uint32_t, 1 << kDigitBits> places{};
    const auto place_of = [&](const Weighted& token) -> uint32_t& {
      return places[(~std::bit_cast<uint32_t>(token.weight) >> shift) % places.size()];
    };
    for (const Weighted& token : tokens) ++place_of(token);
    uint32_t end = 0;
    for (uint32_t& place : places) end += std::exchange(place, end);
    for (const Weighted& token : tokens) sorted_[place_of(token)++] = token;
    tokens.swap(sorted_);
  }
}

}  // namespace aprhost::engine
