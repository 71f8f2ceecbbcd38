// The passes over all the logits of a row.
//
// Each leaves a maximum or a sum for every block of tokens, so that what follows need look into only a few
// blocks. Threads take whole blocks, so no result depends on their number.
#pragma once

#include <span>
#include <vector>

#include "aprhost/abi/backend.h"
#include "libs/engine/sampling/workers.hpp"

namespace aprhost::engine {

struct Weighted {
  int32_t token;
  float weight;  // Relative to the best token's.
};

// exp(x) for x <= 0, within 1e-5 of its value; zero below 2^-100.
float exp_of_negative(float x);

// Throws kInferenceFailed, naming the token.
void require_finite(const aprh_candidate& best);

// Holds the scratch for one row at a time.
class Passes {
 public:
  // As sdk::select_top.
  void select_top(std::span<const float> logits, std::span<aprh_candidate> top, const Workers& workers);
  // Throws as require_finite does.
  void log_softmax(std::span<const float> logits, std::vector<float>& logprobs, const Workers& workers);

  // Puts exp((logit - peak) / temperature) in `weights`, which may be `logits`, and returns their sum.
  double weigh(std::span<const float> logits, float peak, float temperature, std::span<float> weights,
               const Workers& workers);
  // These two take what the last `weigh` gave.
  // Fills `found` with the tokens of at least this weight, in their order, and returns their sum.
  double find_heavy(std::span<const float> weights, float least, std::vector<Weighted>& found) const;
  // The token at which the running sum of the weights passes `target`.
  int32_t find_sum(std::span<const float> weights, double target) const;

  // The heaviest first, and equal ones in the order that they had. No weight is above 1.
  void sort(std::vector<Weighted>& tokens);

 private:
  std::vector<float> peaks_;  // By block. NaN if it has one.
  std::vector<double> sums_;  // By block.
  std::vector<aprh_candidate> best_blocks_;
  std::vector<float> finalists_;
  std::vector<Weighted> sorted_;
};

}  // namespace aprhost::engine
