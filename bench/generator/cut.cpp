#include "bench/generator/cut.hpp"

#include <algorithm>
#include <cmath>

#include "libs/model/architecture.hpp"

namespace aprhost::bench {
namespace {

// Published vocabularies are padded to such a multiple, and some programs' fastest kernels need one.
constexpr uint32_t kVocabularyStep = 128;
constexpr uint32_t kLeastVocabulary = 512;

uint32_t next_multiple(uint32_t count, uint32_t step) { return (count + step - 1) / step * step; }

// After how many layers their kinds repeat. One if they do not.
uint32_t period_of(const model::Settings& settings) {
  const auto& layers = settings.layers;
  const uint32_t step = std::max(settings.architecture->rope_gap, 1U);
  for (uint32_t period = step; period <= layers.size() / 2; period += step) {
    if (std::equal(layers.begin() + period, layers.end(), layers.begin())) return period;
  }
  return 1;
}

}  // namespace

model::Settings cut(const model::Settings& whole, uint32_t layer_count) {
  const uint32_t period = period_of(whole);
  // Layers that share a cache need one of each kind before them.
  const uint32_t least = whole.shared_cache_layers != 0 ? 2 * period : period;
  const uint32_t count = next_multiple(std::clamp(layer_count, least, model::Settings::kMaxLayers), period);
  if (count >= whole.layer_count) return whole;
  const auto scaled = [&](uint32_t amount) -> uint32_t {
    return std::lround(static_cast<double>(amount) * count / whole.layer_count);
  };

  model::Settings part = whole;
  part.layer_count = count;
  part.layers.resize(count);
  if (period == 1) {
    for (uint32_t layer = 0; layer < count; ++layer)
      part.layers[layer] = whole.layers[(layer + 1) * whole.layer_count / count - 1];
  }
  part.shared_cache_layers = std::min(scaled(whole.shared_cache_layers), count - period);
  part.vocabulary_size =
      std::min(whole.vocabulary_size,
               std::max(next_multiple(scaled(whole.vocabulary_size), kVocabularyStep), kLeastVocabulary));
  return part;
}

}  // namespace aprhost::bench
