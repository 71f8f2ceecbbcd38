#include "libs/runtime/sampling.hpp"

#include <random>

#include "libs/runtime/errors.hpp"

namespace aprhost::runtime {
namespace {

void require_range(const char* name, float value, float least, float most) {
  if (value >= least && value <= most) return;
  throw BadField(name, sdk::concat("must be from ", least, " to ", most, ", not ", value));
}

}  // namespace

SamplingOptions read_own_sampling(const core::ModelFile&) { return {.temperature = 1}; }

engine::Sampling resolve_sampling(const SamplingOptions& given, SamplingDefaults defaults,
                                  const SamplingOptions& own) {
  const SamplingOptions base = defaults == SamplingDefaults::kModel ? own : SamplingOptions();
  engine::Sampling sampling{.seed = given.seed ? *given.seed : std::random_device()(),
                            .logit_bias = given.logit_bias};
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
