#include "bench/scaling/profile.hpp"

#include <algorithm>
#include <map>

namespace aprhost::scaling {
namespace {

constexpr std::string_view kLayerScope = "blk.";
constexpr std::string_view kOutputScope = "output.";

// "blk.3.matmul blk.3.ffn_down.weight" -> "matmul ffn_down.weight"
std::string without_layers(std::string label) {
  for (size_t at = 0; (at = label.find(kLayerScope)) != std::string::npos;)
    label.erase(at, label.find_first_not_of("0123456789.", at + kLayerScope.size()) - at);
  return label;
}

double factor_of(std::string_view label, Scale scale) {
  if (label.starts_with(kLayerScope)) return scale.layers;
  return label.starts_with(kOutputScope) ? scale.vocabulary : 1;
}

double median(std::vector<Nanoseconds> times, size_t count) {
  times.resize(count);
  std::ranges::sort(times);
  return static_cast<double>(times[count / 2] + times[(count - 1) / 2]) / 2;
}

}  // namespace

std::vector<StageTime> summarise(const std::vector<Profile>& steps, Scale scale) {
  struct Samples {
    std::vector<Nanoseconds> serial;
    std::vector<Nanoseconds> total;
  };
  std::map<std::string, std::vector<Samples>> loops;
  std::vector<std::string> labels;
  for (const Profile& step : steps) {
    std::map<std::string, size_t> counts;
    for (const Span& span : step) {
      std::vector<Samples>& own = loops[span.label];
      if (own.empty()) labels.push_back(span.label);
      const size_t index = counts[span.label]++;
      own.resize(std::max(own.size(), index + 1));
      own[index].serial.push_back(span.serial);
      own[index].total.push_back(span.serial + span.shared);
    }
  }
  std::vector<StageTime> stages;
  for (const std::string& label : labels) {
    const std::string name = without_layers(label);
    auto stage = std::ranges::find(stages, name, &StageTime::name);
    if (stage == stages.end()) stage = stages.insert(stage, {name});
    for (const Samples& samples : loops[label]) {
      stage->serial += median(samples.serial, steps.size()) * factor_of(label, scale);
      stage->total += median(samples.total, steps.size()) * factor_of(label, scale);
    }
  }
  return stages;
}

}  // namespace aprhost::scaling
