#include "plugins/backends/cuda/cache_gain.hpp"

#include <algorithm>
#include <cmath>

namespace aprhost::cuda {
namespace {

// The root mean square of the finite values in some rows.
double sampled_size(const sdk::Tensor& weight) {
  constexpr uint64_t kMostRows = 16;
  const uint64_t count = std::min(weight.row_count(), kMostRows);
  std::vector<float> row(weight.row_values());
  double squares = 0;
  for (uint64_t i = 0; i < count; ++i) {
    weight.decode(i * weight.row_count() / count, row);
    for (const double value : row) squares += std::isfinite(value) ? value * value : 0;
  }
  return std::sqrt(squares / (count * row.size()));
}

// Roughly the root mean square of a node's results.
double estimated_size(const sdk::Graph& graph, uint32_t index) {
  const sdk::Node& node = graph.nodes[index];
  const auto weight = [&](size_t i) {
    return i < node.weights.size() ? sampled_size(graph.weight(node, i)) : 0;
  };
  const auto input = [&] { return estimated_size(graph, node.inputs[0]); };
  switch (node.op) {
    case sdk::Op::kEmbed:
    case sdk::Op::kRmsNorm:
    case sdk::Op::kLayerNorm: return std::hypot(weight(0), weight(1));
    case sdk::Op::kMatmul:
      return std::hypot(input() * weight(0) * std::sqrt(graph.input_width(node, 0)), weight(1));
    case sdk::Op::kRope:
    case sdk::Op::kLongRope: return input() * node.gain;
    default: return 1;
  }
}

}  // namespace

float cache_gain(const sdk::Graph& graph, uint32_t node) {
  const double size = estimated_size(graph, node);
  if (size == 0 || (size >= 0x1p-6 && size <= 0x1p6)) return 1;
  return std::ldexp(1.0F, std::clamp(-std::ilogb(size), -100, 100));
}

}  // namespace aprhost::cuda
