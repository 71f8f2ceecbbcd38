#include "libs/diagnose/recording.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "libs/engine/score.hpp"

namespace aprhost::diagnose {

Recording record(core::Program& program, std::span<const int32_t> tokens, size_t single_count) {
  const std::vector<sdk::Node>& nodes = program.graph().nodes;
  Recording recording(nodes.size());
  const auto append = [&](size_t node, std::span<const float> values) {
    recording[node].insert(recording[node].end(), values.begin(), values.end());
  };
  const size_t prompt_count = tokens.size() > single_count ? tokens.size() - single_count : 1;
  engine::Scorer scorer(program, tokens.size());
  for (size_t done = 0, end = prompt_count; done < tokens.size(); done = end++) {
    scorer.feed(
        tokens.subspan(done, end - done),
        [&](std::span<const float> logits) { append(nodes.size() - 1, logits); },
        [&](uint32_t node, std::span<const float> values) {
          if (node + 1 != nodes.size()) append(node, values);
        });
  }
  // What a backend fuses may depend on the number of rows.
  for (size_t node = 0; node < nodes.size(); ++node) {
    if (recording[node].size() != tokens.size() * nodes[node].width) recording[node] = {};
  }
  return recording;
}

std::string layer_of(const sdk::Node& node) {
  const size_t dot = node.name.rfind('.');
  return dot == std::string::npos ? "input" : node.name.substr(0, dot);
}

std::string label_of(const sdk::Graph& graph, size_t node) {
  const sdk::Node& named = graph.nodes[node];
  std::string place = layer_of(named);
  if (!named.weights.empty()) {
    const std::string& weight = graph.weight(named, 0).name();
    if (weight.starts_with(place) || named.inputs.empty()) place = weight.substr(0, weight.rfind(".weight"));
  }
  return sdk::concat(place, " (", sdk::op_name(named.op), ')');
}

std::vector<double> row_errors(std::span<const float> expected, std::span<const float> actual, size_t width,
                               std::span<const float> addend) {
  constexpr double kLeastShare = 1e-8;  // Of the squares: a float sum hides a smaller part than this.
  std::vector<double> errors;
  for (size_t start = 0; start < expected.size(); start += width) {
    double error = 0;
    double whole = 0;
    double part = 0;
    for (size_t i = start; i < start + width; ++i) {
      const double value = expected[i];
      const double added = addend.empty() ? value : value - addend[i];
      error += (actual[i] - value) * (actual[i] - value);
      whole += value * value;
      part += added * added;
    }
    const double ratio = std::sqrt(error / std::min(std::max(part, kLeastShare * whole), whole));
    const bool same = error == 0 || std::memcmp(&expected[start], &actual[start], width * sizeof(float)) == 0;
    errors.push_back(same ? 0 : (std::isnan(ratio) ? INFINITY : ratio));
  }
  return errors;
}

std::string brief(double value) {
  char text[32];
  std::snprintf(text, sizeof text, std::abs(value) >= 999.5 && std::abs(value) < 1e6 ? "%.0f" : "%.3g",
                value);
  return std::isnan(value) ? "nan" : text;
}

std::string percent(double share) { return brief(100 * share) + '%'; }

}  // namespace aprhost::diagnose
