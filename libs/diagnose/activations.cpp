#include "libs/diagnose/activations.hpp"

#include <algorithm>
#include <map>

#include "libs/diagnose/likelihood.hpp"
#include "libs/diagnose/recording.hpp"
#include "libs/engine/score.hpp"

namespace aprhost::diagnose {
namespace {

using sdk::concat;

// Sound models hold a few values that are thousands of times the rest, at the first position and at some
// delimiters. A wrong weight or kernel raises every position, so scale is judged at the calmest one.
constexpr double kLargestValue = 1e8;
constexpr double kLargestJump = 100;
constexpr size_t kLeastPositions = 4;

struct Sums {
  void add(std::span<const float> row, size_t position) {
    double row_squares = 0;
    for (const double value : row) {
      if (!std::isfinite(value)) {
        if (statistics.not_finite_count++ == 0) {
          first_not_finite = concat(std::isnan(value) ? "NaN" : "infinity", " at position ", position);
        }
        continue;
      }
      statistics.minimum = std::min(statistics.minimum, value);
      statistics.maximum = std::max(statistics.maximum, value);
      ++count;
      sum += value;
      row_squares += value * value;
    }
    squares += row_squares;
    calmest = std::min(calmest, std::sqrt(row_squares / row.size()));
  }

  NodeStatistics statistics;
  std::string first_not_finite;
  uint64_t count = 0;
  double sum = 0;
  double squares = 0;
  double calmest = INFINITY;  // The least RMS of a position.
};

// Equal for the same node of every layer.
std::string role_of(std::string label) {
  std::erase_if(label, [](char c) { return c >= '0' && c <= '9'; });
  return label;
}

// `usual` is the scale of the same node in other layers, or zero.
std::string find_anomaly(const Sums& sums, double usual) {
  const NodeStatistics& statistics = sums.statistics;
  if (statistics.not_finite_count != 0) return sums.first_not_finite;
  const double largest = std::max(-statistics.minimum, statistics.maximum);
  if (largest > kLargestValue) return concat("a value of size ", brief(largest), " is far out of scale");
  if (largest == 0) return "every value is zero";
  if (usual > 0 && sums.calmest > kLargestJump * usual) {
    return concat("far out of scale: ", brief(sums.calmest / usual), " times as large as in other layers");
  }
  return "";
}

// A node is measured by the largest of its kind in the layers before, or in the first layer, in those after.
void mark_first_anomaly(std::vector<Sums>& all, bool judge_scale) {
  std::map<std::string, std::vector<const Sums*>> roles;
  for (const Sums& sums : all) roles[role_of(sums.statistics.label)].push_back(&sums);
  for (Sums& sums : all) {
    double before = 0;
    double after = 0;
    for (const Sums* other : roles[role_of(sums.statistics.label)]) {
      if (!judge_scale || other->statistics.layer == sums.statistics.layer) continue;
      double& side = other < &sums ? before : after;
      side = std::max(side, other->calmest);
    }
    sums.statistics.anomaly = find_anomaly(sums, before > 0 ? before : after);
    if (!sums.statistics.anomaly.empty()) return;
  }
}

std::vector<Candidate> best_of(std::span<const float> logits, size_t count) {
  const double total = log_partition(logits);
  if (std::isnan(total)) return {};
  std::vector<aprh_candidate> best(std::min(count, logits.size()));
  sdk::select_top(logits, best);
  std::vector<Candidate> top;
  top.reserve(best.size());
  for (const aprh_candidate& one : best) top.push_back({one.token, one.logit, std::exp(one.logit - total)});
  return top;
}

}  // namespace

Activations Activations::measure(core::Program& program, std::span<const int32_t> tokens, size_t top_count) {
  const sdk::Graph& graph = program.graph();
  const size_t last = graph.nodes.size() - 1;
  Activations result;
  std::vector<Sums> all(graph.nodes.size());
  size_t first_position = 0;
  const auto add = [&](size_t node, std::span<const float> values) {
    const size_t width = graph.nodes[node].width;
    for (size_t row = 0; row < values.size() / width; ++row)
      all[node].add(values.subspan(row * width, width), first_position + row);
  };
  engine::Scorer(program, tokens.size())
      .feed(
          tokens,
          [&](std::span<const float> logits) {
            add(last, logits);
            first_position += logits.size() / graph.vocabulary_size();
            if (first_position == tokens.size())
              result.top = best_of(logits.last(graph.vocabulary_size()), top_count);
          },
          [&](uint32_t node, std::span<const float> values) {
            if (node != last) add(node, values);
          });

  for (size_t node = 0; node < all.size(); ++node) {
    NodeStatistics& statistics = all[node].statistics;
    statistics.label = label_of(graph, node);
    statistics.layer = layer_of(graph.nodes[node]);
    statistics.mean = all[node].sum / all[node].count;
    statistics.rms = std::sqrt(all[node].squares / all[node].count);
  }
  std::erase_if(all, [](const Sums& sums) { return sums.count + sums.statistics.not_finite_count == 0; });
  mark_first_anomaly(all, tokens.size() >= kLeastPositions);
  for (size_t i = 0; i < all.size(); ++i) {
    result.nodes.push_back(all[i].statistics);
    result.nodes.back().ends_layer =
        i + 1 == all.size() || all[i + 1].statistics.layer != all[i].statistics.layer;
  }
  return result;
}

std::string Activations::first_anomaly() const {
  for (const NodeStatistics& node : nodes) {
    if (!node.anomaly.empty()) return concat(node.label, ": ", node.anomaly);
  }
  return "";
}

}  // namespace aprhost::diagnose
