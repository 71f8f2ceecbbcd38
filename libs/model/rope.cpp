// Each step is rounded to float32, as in the code that the models are trained with.
#include "libs/model/rope.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "aprhost/sdk/error.hpp"

namespace aprhost::model {
namespace {

using sdk::fail;
using sdk::Status;

constexpr double kTurn = 2 * std::numbers::pi;

// Before any scaling.
float positions_per_radian(const Rope& rope, size_t pair) {
  const float exponent = static_cast<float>(2 * pair) / static_cast<float>(rope.width);
  return static_cast<float>(std::pow(double{rope.base}, double{exponent}));
}

// From 0 for a pair that YaRN leaves alone to 1 for one that it stretches in full.
float stretched_share(const Rope& rope, const Rope::Yarn& yarn, size_t pair) {
  const auto pair_with = [&](double turns) {
    return rope.width * std::log(rope.original_tokens / (turns * kTurn)) / (2 * std::log(double{rope.base}));
  };
  const double low = std::max(std::floor(pair_with(yarn.fast_turns)), 0.0);
  const double high = std::min(std::ceil(pair_with(yarn.slow_turns)), rope.width - 1.0);
  const auto span = static_cast<float>(high == low ? 0.001 : high - low);
  return std::clamp(static_cast<float>(static_cast<double>(pair) - low) / span, 0.0F, 1.0F);
}

void require_positive(std::string_view what, float value) {
  if (!(value > 0 && std::isfinite(value))) fail(Status::kMalformed, "RoPE's ", what, " is ", value);
}

}  // namespace

void Rope::check(uint32_t head_size) const {
  if (!(base > 1 && std::isfinite(base))) fail(Status::kMalformed, "the RoPE base is ", base);
  if (width == 0 || width % 2 != 0 || width > head_size)
    fail(Status::kMalformed, "RoPE cannot turn ", width, " elements of heads of size ", head_size);
  require_positive("scaling factor", stretch);
  require_positive("attention factor", gain);
  if (yarn) {
    require_positive("beta_fast", yarn->fast_turns);
    require_positive("beta_slow", yarn->slow_turns);
  }
  for (const std::vector<float>* list : {&divisors, &long_divisors}) {
    if (!list->empty() && list->size() != width / 2)
      fail(Status::kMalformed, "RoPE has ", list->size(), " factors for ", width / 2, " frequencies");
    for (const float divisor : *list) require_positive("factor for a frequency", divisor);
  }
}

std::vector<float> Rope::frequencies(uint32_t token_count) const {
  const std::vector<float>& chosen = is_long(token_count) ? long_divisors : divisors;
  std::vector<float> result(width / 2);
  for (size_t pair = 0; pair < result.size(); ++pair) {
    const float positions = positions_per_radian(*this, pair);
    if (yarn) {
      const float kept = 1 - stretched_share(*this, *yarn, pair);
      result[pair] = 1 / (stretch * positions) * (1 - kept) + 1 / positions * kept;
    } else if (chosen.empty()) {
      result[pair] = 1 / positions / stretch;
    } else {
      result[pair] = chosen[pair] < kStill ? 1 / (chosen[pair] * positions) : 0;
    }
  }
  return result;
}

float Rope::total_gain() const { return yarn ? static_cast<float>(yarn_gain(stretch) * gain) : gain; }

double yarn_gain(double stretch, double weight) {
  return stretch <= 1 ? 1 : 0.1 * weight * std::log(stretch) + 1;
}

std::vector<float> Llama3Scaling::divisors(const Rope& rope) const {
  std::vector<float> result(rope.width / 2);
  for (size_t pair = 0; pair < result.size(); ++pair) {
    const float frequency = 1 / positions_per_radian(rope, pair);
    const float wavelength = 1 / frequency * static_cast<float>(kTurn);
    if (wavelength < original_tokens / high_frequency_factor) {
      result[pair] = 1;
    } else if (wavelength > original_tokens / low_frequency_factor) {
      result[pair] = static_cast<float>(factor);
    } else {
      const float turns = 1 / wavelength * static_cast<float>(original_tokens);
      const float kept = (turns - static_cast<float>(low_frequency_factor)) /
                         static_cast<float>(high_frequency_factor - low_frequency_factor);
      result[pair] = 1 / ((1 - kept) / static_cast<float>(factor) + kept);
    }
  }
  return result;
}

}  // namespace aprhost::model
