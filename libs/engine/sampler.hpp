// Picks the next token. The steps and their order are those of transformers: bias, repetition penalty,
// temperature, top-k, top-p, min-p. OpenAI's two penalties follow the repetition penalty.
#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "aprhost/abi/backend.h"
#include "libs/engine/sampling/passes.hpp"

namespace aprhost::engine {

struct Sampling {
  float temperature = 0;  // Zero is greedy.
  uint32_t top_k = 0;     // Zero keeps all.
  float top_p = 1;
  float min_p = 0;
  float repeat_penalty = 1;
  uint32_t repeat_window = 64;  // The last tokens, the prompt's too, that the penalty applies to.
  uint64_t seed = 0;
  float presence_penalty = 0;   // Taken from the logit of each token that the reply has.
  float frequency_penalty = 0;  // The same, for each time that it has it.
  std::vector<std::pair<int32_t, float>> logit_bias;
  std::vector<int32_t> suppressed_tokens;        // Never drawn, unless a constraint allows nothing else.
  std::vector<int32_t> suppressed_first_tokens;  // The same, for the reply's first token only.
};

// Throws kBadArgument for an id outside the vocabulary.
void require_token(int32_t token, uint32_t vocabulary_size);

// Draws one random number for each token, so a seed gives the same reply by either `sample`. Both throw
// kInferenceFailed if a logit is NaN or the best one is infinite.
class Sampler {
 public:
  Sampler(Sampling sampling, uint32_t vocabulary_size);

  // How many of the best logits decide the token; zero if all are needed.
  uint32_t candidates_needed() const;

  // Overwrites `logits`.
  int32_t sample(std::span<float> logits, std::span<const int32_t> history,
                 const Workers& workers = Workers());
  // `best` holds at least candidates_needed(), best first.
  int32_t sample(std::span<const aprh_candidate> best);

 private:
  bool counts_tokens() const { return sampling_.presence_penalty != 0 || sampling_.frequency_penalty != 0; }
  void penalise(std::span<float> logits, std::span<const int32_t> history);
  int32_t sample_from_best();
  int32_t sample_from_all(std::span<float> logits, const Workers& workers);
  // Applies top-p and min-p to `pool_`, which is sorted if top-p is set, and draws from the rest.
  int32_t draw(double total_weight);
  double random_share_of(double weight);

  Sampling sampling_;    // Its suppressed_first_tokens are cleared by the first draw.
  uint32_t kept_count_;  // By top-k; zero for all.
  uint32_t most_candidates_;
  std::mt19937_64 random_;
  std::vector<bool> is_penalised_;                      // By token; all false between two calls.
  std::unordered_map<int32_t, uint32_t> drawn_counts_;  // Kept only if a penalty needs them.
  std::vector<aprh_candidate> best_;
  std::vector<Weighted> pool_;
  Passes passes_;
};

}  // namespace aprhost::engine
