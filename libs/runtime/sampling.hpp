// How a request's sampling options and a model's own become the engine's.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "core/model_file.hpp"
#include "libs/engine/sampler.hpp"

namespace aprhost::runtime {

// As a `repeat_window`: the prompt and the whole reply.
constexpr uint32_t kWholeText = UINT32_MAX;

// See engine::Sampling. What is left empty takes a default.
struct SamplingOptions {
  std::optional<float> temperature;
  std::optional<uint32_t> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repeat_penalty;
  std::optional<uint32_t> repeat_window;
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::optional<uint64_t> seed;  // A random one by default.
  std::vector<std::pair<int32_t, float>> logit_bias;
  // Those of the model hold whatever the defaults are, except for a token that has a positive bias.
  std::vector<int32_t> suppressed_tokens;
  std::vector<int32_t> suppressed_first_tokens;
};

enum class SamplingDefaults : uint8_t {
  kGreedy,  // The likeliest token, with no cut-off and no penalty.
  kModel,   // What the model's makers advise, or else a moderate temperature and cut-off.
};

// Warns of what the file states and aprhost does not obey.
SamplingOptions read_own_sampling(const core::ModelFile& file);

// Throws a BadField for a value out of range.
engine::Sampling resolve_sampling(const SamplingOptions& given, SamplingDefaults defaults,
                                  const SamplingOptions& own);

}  // namespace aprhost::runtime
