// Small models that take the same kernels as a large one.
#pragma once

#include <string>
#include <vector>

#include "aprhost/sdk/graph.hpp"

namespace aprhost::probe {

constexpr uint32_t kSketchVocabulary = 160;
constexpr uint32_t kSketchPositions = 72;

struct WeightSketch {
  enum class Fill {
    kRandom,       // Around zero.
    kPositive,     // Around `size`, which may be negative.
    kLargeBias,    // Random, but for a last value that calls for a float32 cache.
    kFrequencies,  // Falling from `size`.
  };

  std::string type;
  sdk::Shape shape;
  Fill fill = Fill::kRandom;
  float size = 1;  // The root of the mean square.
};

// A graph without the values of its weights.
struct Sketch {
  std::vector<sdk::Node> nodes;
  std::vector<WeightSketch> weights;
};

// Each has the model's embedding, one of its blocks and its output layer. Together they have each of its ops,
// with each weight type and between the same neighbours. It reads no weights but the keys' biases.
std::vector<Sketch> sketches_of(const sdk::Graph& model);

// Those of `nodes`, a part of `model`, with small widths. Head sizes, the ratios of heads, and what a width
// has beyond a multiple of 256 stay. Other attributes get values that have an effect in a short text.
Sketch shrink(const sdk::Graph& model, std::vector<sdk::Node> nodes, bool has_large_bias);

// Whether a row's result depends on more than its token.
bool depends_on_position(const std::vector<sdk::Node>& nodes);

// "attention with q4_k, q6_k"
std::string describe(const Sketch& sketch);

}  // namespace aprhost::probe
