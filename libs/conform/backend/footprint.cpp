#include "libs/conform/backend/footprint.hpp"

#include <fstream>

#include "core/graph_builder.hpp"
#include "libs/conform/random.hpp"

namespace aprhost::conform {

sdk::Graph graph_with_every_cache(float scale, const std::function<sdk::Tensor(sdk::Tensor)>& wrap) {
  constexpr uint32_t kWidth = 128;
  constexpr uint32_t kHeadSize = 64;
  constexpr uint32_t kVocabulary = 512;
  Random random(1);
  const auto matrix = [&](uint32_t rows) { return random.matrix("q8_0", rows, kWidth, 0.1F); };
  core::GraphBuilder g;
  core::Value x = g.embed(random.tensor({kVocabulary, kWidth}));
  for (const uint32_t window : {0, 0, 100}) {
    const core::Value h = g.rms_norm(x, random.tensor({kWidth}), 1e-5F);
    const core::Value q = g.matmul(h, wrap(matrix(kWidth)));
    const core::Value k = g.rope(g.matmul(h, matrix(kWidth)), random.tensor({kHeadSize / 2}), kHeadSize);
    x = g.add(x, g.attention(q, k, g.matmul(h, matrix(kWidth)), kHeadSize, scale, window));
  }
  g.matmul(g.convolution(x, random.tensor({kWidth, 4})), wrap(matrix(kVocabulary)));
  return std::move(g).finish();
}

void fill_places(core::Program& program, uint32_t count) {
  using enum sdk::CacheKind;
  for (const sdk::CacheKind kind : {kPage, kWindowPage, kState}) {
    const uint32_t token_count = kind == kState ? 1 : sdk::kPageTokens;
    const Floats values(program.graph().cache_values(kind) * token_count, 0.5F);
    for (uint32_t place = 0; place < count; ++place) program.write_cache(kind, place, token_count, values);
  }
}

int64_t resident_bytes(bool with_files) {
  // This file counts the pages themselves. The counters in /proc/self/status lag behind.
  std::ifstream file("/proc/self/smaps_rollup");
  int64_t kibibytes = 0;
  for (std::string word; file >> word;) {
    if (word == (with_files ? "Rss:" : "Anonymous:")) file >> kibibytes;
  }
  return kibibytes << 10;
}

}  // namespace aprhost::conform
