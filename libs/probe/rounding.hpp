// How far rounding can move a result.
#pragma once

#include "aprhost/sdk/interpreter.hpp"
#include "libs/seeded/random.hpp"

namespace aprhost::probe {

// The interpreter, with random errors as large as those that `conform` lets a backend make: activations of 8
// bits against quantized weights, and bf16 for all else.
class RoundingInterpreter : public sdk::Interpreter {
 public:
  RoundingInterpreter(sdk::Graph graph, const aprh_limits& limits, uint32_t seed)
      : Interpreter(std::move(graph), limits), random_(seed) {}

 private:
  void multiply(const sdk::Tensor& weight, std::span<const float> x, std::span<float> y) override;

  seeded::Random random_;
};

}  // namespace aprhost::probe
