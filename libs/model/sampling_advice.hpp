// How a model's makers want it sampled: generation_config.json, or GGUF's keys. docs/models.md has the rules.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "aprhost/sdk/container.hpp"

namespace aprhost::model {

struct SamplingAdvice {
  // The defaults are those of transformers.
  struct Draw {
    bool operator==(const Draw&) const = default;

    float temperature = 1;  // Zero is greedy.
    uint32_t top_k = 50;    // Zero keeps all.
    float top_p = 1;
    float min_p = 0;
  };

  struct Penalty {
    bool operator==(const Penalty&) const = default;

    float factor;
    std::optional<uint32_t> window_tokens;  // Empty for the whole text.
  };

  // Never throws: a bad value is left out. Adds a sentence to `notes` for each value that is not obeyed.
  static SamplingAdvice read(const sdk::Container& container, std::vector<std::string>* notes = nullptr);
  // For the usual readers of the container's dialect. What the advice leaves open stays as it is.
  void write(sdk::Container& container) const;

  bool operator==(const SamplingAdvice&) const = default;

  std::optional<Draw> draw;
  std::optional<Penalty> penalty;
  std::vector<int32_t> suppressed_tokens;        // They may lie outside the vocabulary.
  std::vector<int32_t> suppressed_first_tokens;  // Only as the first token of a reply.
};

}  // namespace aprhost::model
