#include "libs/runtime/sampling.hpp"

#include <random>
#include <set>

#include "aprhost/sdk/log.hpp"
#include "libs/model/sampling_advice.hpp"
#include "libs/runtime/errors.hpp"

namespace aprhost::runtime {
namespace {

void require_range(const char* name, float value, float least, float most) {
  if (value >= least && value <= most) return;
  throw BadField(name, sdk::concat("must be from ", least, " to ", most, ", not ", value));
}

bool says_how_to_draw(const SamplingOptions& options) {
  return options.temperature || options.top_k || options.top_p || options.min_p;
}

SamplingOptions default_sampling(const SamplingOptions& given, SamplingDefaults defaults,
                                 SamplingOptions own) {
  if (defaults == SamplingDefaults::kGreedy) return {};
  if (says_how_to_draw(own)) return own;
  if (says_how_to_draw(given)) {
    own.temperature = 1;
    return own;
  }
  // Greedy replies loop, and those from the whole distribution derail. These are llama.cpp's defaults.
  own.temperature = 0.8F;
  own.top_k = 40;
  own.top_p = 0.95F;
  own.min_p = 0.05F;
  return own;
}

std::vector<int32_t> suppressed_of(std::vector<int32_t> SamplingOptions::*list, const SamplingOptions& given,
                                   const SamplingOptions& own) {
  std::set<int32_t> tokens((own.*list).begin(), (own.*list).end());
  for (const auto& [token, bias] : given.logit_bias) {
    if (bias > 0) tokens.erase(token);
  }
  tokens.insert((given.*list).begin(), (given.*list).end());
  return {tokens.begin(), tokens.end()};
}

}  // namespace

SamplingOptions read_own_sampling(const core::ModelFile& file) {
  std::vector<std::string> notes;
  const auto advice = model::SamplingAdvice::read(file.container, &notes);
  for (const std::string& note : notes) sdk::warn(file.path, ": ", note);
  SamplingOptions own{.suppressed_tokens = advice.suppressed_tokens,
                      .suppressed_first_tokens = advice.suppressed_first_tokens};
  if (advice.draw) {
    own.temperature = advice.draw->temperature;
    own.top_k = advice.draw->top_k;
    own.top_p = advice.draw->top_p;
    own.min_p = advice.draw->min_p;
  }
  if (advice.penalty) {
    own.repeat_penalty = advice.penalty->factor;
    own.repeat_window = advice.penalty->window_tokens.value_or(kWholeText);
  }
  return own;
}

engine::Sampling resolve_sampling(const SamplingOptions& given, SamplingDefaults defaults,
                                  const SamplingOptions& own) {
  const SamplingOptions base = default_sampling(given, defaults, own);
  engine::Sampling sampling{
      .seed = given.seed ? *given.seed : std::random_device()(),
      .logit_bias = given.logit_bias,
      .suppressed_tokens = suppressed_of(&SamplingOptions::suppressed_tokens, given, own),
      .suppressed_first_tokens = suppressed_of(&SamplingOptions::suppressed_first_tokens, given, own)};
  const auto take = [&](auto option, auto& value) {
    value = (given.*option).value_or((base.*option).value_or(value));
  };
  take(&SamplingOptions::temperature, sampling.temperature);
  take(&SamplingOptions::top_k, sampling.top_k);
  take(&SamplingOptions::top_p, sampling.top_p);
  take(&SamplingOptions::min_p, sampling.min_p);
  take(&SamplingOptions::repeat_penalty, sampling.repeat_penalty);
  take(&SamplingOptions::repeat_window, sampling.repeat_window);
  take(&SamplingOptions::presence_penalty, sampling.presence_penalty);
  take(&SamplingOptions::frequency_penalty, sampling.frequency_penalty);
  require_range("temperature", sampling.temperature, 0, 100);
  require_range("top_p", sampling.top_p, 0, 1);
  require_range("min_p", sampling.min_p, 0, 1);
  require_range("repeat_penalty", sampling.repeat_penalty, 0.01F, 100);
  require_range("presence_penalty", sampling.presence_penalty, -2, 2);
  require_range("frequency_penalty", sampling.frequency_penalty, -2, 2);
  return sampling;
}

}  // namespace aprhost::runtime
