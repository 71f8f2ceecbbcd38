#include "libs/probe/weights.hpp"

#include <cmath>
#include <numeric>

#include "aprhost/sdk/error.hpp"

namespace aprhost::probe {
namespace {

constexpr float kLargeBias = 33;

sdk::Tensor seeded_weight(seeded::Random& random, const WeightSketch& weight) {
  const sdk::Shape& shape = weight.shape;
  if (shape.size() == 2) return matrix_of_size(random, weight.type, shape[0], shape[1], weight.size);
  if (shape.size() == 3) {
    return seeded::stacked(matrix_of_size(random, weight.type, shape[0] * shape[1], shape[2], weight.size),
                           shape[0]);
  }
  seeded::Floats values = random.floats(shape[0]);
  for (size_t i = 0; i < values.size(); ++i) {
    if (weight.fill == WeightSketch::Fill::kPositive) {
      values[i] = 1 + values[i] / 2;
    } else if (weight.fill == WeightSketch::Fill::kFrequencies) {
      values[i] = std::pow(1 - static_cast<float>(i) / values.size(), 4.0F);
    } else {
      values[i] *= std::sqrt(3.0F);
    }
    values[i] *= weight.size;
  }
  // It hardly turns, so it adds the same to the score of each position.
  if (weight.fill == WeightSketch::Fill::kLargeBias) values.back() = kLargeBias;
  return random.tensor(shape, values);
}

}  // namespace

sdk::Tensor matrix_of_size(seeded::Random& random, std::string_view type, uint64_t rows, uint64_t depth,
                           float size) {
  const seeded::Floats sample = seeded::Random(0).matrix(type, 1, 8192, 1, seeded::Random::kCentred).decode();
  const float squares = std::inner_product(sample.begin(), sample.end(), sample.begin(), 0.0F);
  return random.matrix(type, rows, depth, size / std::sqrt(squares / sample.size()),
                       seeded::Random::kCentred);
}

sdk::Graph with_weights(const Sketch& sketch) {
  sdk::Graph graph = {sketch.nodes};
  seeded::Random random(1);
  try {
    for (const WeightSketch& weight : sketch.weights) graph.weights.push_back(seeded_weight(random, weight));
    graph.validate();
  } catch (const sdk::Error& error) {
    sdk::fail(sdk::Status::kCannotLoad, "no small model is like this one: ", error.what());
  }
  return graph;
}

}  // namespace aprhost::probe
