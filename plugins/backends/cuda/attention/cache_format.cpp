#include "plugins/backends/cuda/attention/cache_format.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "aprhost/sdk/precision.hpp"
#include "aprhost/sdk/threads.hpp"
#include "plugins/backends/cuda/kernels/attention/attention.hpp"

namespace aprhost::cuda {
namespace {

using sdk::Op;

// Roughly the mean square of each channel of a value.
using Squares = std::vector<double>;

double finite_square(double value) { return std::isfinite(value) ? value * value : 0; }

Squares squares_of_table(const sdk::Tensor& table) {
  const uint64_t count = std::min<uint64_t>(table.row_count(), 16);
  std::vector<float> row(table.row_values());
  Squares squares(row.size());
  for (uint64_t i = 0; i < count; ++i) {
    table.decode(i * table.row_count() / count, row);
    for (size_t k = 0; k < row.size(); ++k) squares[k] += finite_square(row[k]) / count;
  }
  return squares;
}

Squares squares_of_product(const sdk::Tensor& matrix, const Squares& input) {
  constexpr uint64_t kReadRows = 64;
  Squares squares(matrix.row_count());
  std::vector<float> rows;
  for (uint64_t first = 0; first < squares.size(); first += kReadRows) {
    const uint64_t count = std::min(kReadRows, squares.size() - first);
    rows.resize(count * input.size());
    matrix.decode(first, rows);
    for (uint64_t i = 0; i < count; ++i) {
      double sum = 0;
      for (size_t k = 0; k < input.size(); ++k) sum += finite_square(rows[i * input.size() + k]) * input[k];
      squares[first + i] = sum;
    }
  }
  return squares;
}

Squares squares_of_norm(const std::vector<float>& scale, Squares squares) {
  for (size_t first = 0; first < squares.size(); first += scale.size()) {
    double mean = 0;
    for (size_t k = 0; k < scale.size(); ++k) mean += squares[first + k] / scale.size();
    for (size_t k = 0; mean != 0 && k < scale.size(); ++k)
      squares[first + k] *= finite_square(scale[k]) / mean;
  }
  return squares;
}

// RoPE only mixes pairs of channels. The residual stream is taken to have channels of one size.
Squares estimate_squares(const sdk::Graph& graph, const sdk::Node& node) {
  const auto input = [&] { return estimate_squares(graph, graph.nodes[node.inputs[0]]); };
  Squares squares(node.width, 1);
  switch (node.op) {
    case Op::kEmbed: return squares_of_table(graph.weight(node, 0));
    case Op::kRope:
    case Op::kLongRope:
      squares = input();
      for (double& square : squares) square *= finite_square(node.gain);
      return squares;
    case Op::kMatmul: squares = squares_of_product(graph.weight(node, 0), input()); break;
    case Op::kRmsNorm:
    case Op::kLayerNorm: squares = squares_of_norm(graph.weight(node, 0).decode(), input()); break;
    default: return squares;
  }
  if (node.weights.size() == 2) {
    const std::vector<float> bias = graph.weight(node, 1).decode();
    for (size_t k = 0; k < bias.size(); ++k) squares[k] += finite_square(bias[k]);
  }
  return squares;
}

// Empty if no gain fits all channels into f16. That has all its bits from 2^-14 on, and the largest channel
// keeps room for values of 1,000 times its estimate.
std::optional<float> gain_for(Squares squares) {
  constexpr int kLeastExponent = -14;
  constexpr int kMostExponent = 5;
  std::erase(squares, 0);
  if (squares.empty()) return 1;
  const int least = std::ilogb(std::sqrt(std::ranges::min(squares)));
  const int most = std::ilogb(std::sqrt(std::ranges::max(squares)));
  if (least >= kLeastExponent && most <= kMostExponent) return 1;
  if (most < -90 || most > 90 || most - least > kMostExponent - kLeastExponent) return std::nullopt;
  return std::ldexp(1.0F, kMostExponent - most);
}

CacheFormat format_of(const sdk::Graph& graph, const sdk::Node& attention) {
  if (attention.head_size > kMaxHalfHeadSize || sdk::needs_f32_cache(graph, attention))
    return {.is_f32 = true};
  CacheFormat format;
  for (size_t i = 0; i < format.gains.size(); ++i) {
    const std::optional<float> gain = gain_for(estimate_squares(graph, graph.nodes[attention.inputs[1 + i]]));
    if (!gain) return {.is_f32 = true};
    format.gains[i] = *gain;
  }
  return format;
}

}  // namespace

CacheFormats choose_cache_formats(const sdk::Graph& graph, unsigned thread_count) {
  CacheFormats formats;
  for (const sdk::Node& node : graph.nodes) {
    if (node.op == Op::kAttention && graph.cache_kind(node)) formats[&node] = {};
  }
  sdk::parallel_for(formats.size(), thread_count, [&](uint64_t index) {
    auto& [node, format] = *std::ranges::next(formats.begin(), static_cast<std::ptrdiff_t>(index));
    format = format_of(graph, *node);
  });
  return formats;
}

}  // namespace aprhost::cuda
