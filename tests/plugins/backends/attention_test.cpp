// Attention and its paged cache.
#include <algorithm>
#include <cmath>

#include "tests/plugins/backends/suite.hpp"

namespace aprhost::test {
namespace {

struct Heads {
  uint32_t queries;
  uint32_t keys;
  uint32_t size;
};

constexpr uint32_t kTokens = 40;
constexpr int32_t kPoison = kTokens;  // A token whose key and value are NaN.
constexpr float kSharpness = 12;      // Spreads the scores, so that a few positions stand out.

// q, k and v are looked up. Their values are below 1, and exact in both 16-bit formats.
sdk::Graph attention_graph(Heads heads) {
  Random random(heads.size);
  core::GraphBuilder g;
  const auto table = [&](uint32_t count) {
    const uint32_t width = count * heads.size;
    Floats values = random.floats(kTokens * width);
    for (float& value : values) value = std::round(value * 128) / 128;
    values.resize(values.size() + width, NAN);
    return g.embed(random.tensor({kTokens + 1, width}, values));
  };
  const core::Value q = table(heads.queries);
  const core::Value k = table(heads.keys);
  g.attention(q, k, table(heads.keys), heads.size, kSharpness / std::sqrt(heads.size));
  return std::move(g).finish();
}

// An error of d in the scores moves the result by 2 d. A score sums `size` terms, and the mix one a position.
double attention_bound(const Target& target, Heads heads, size_t positions) {
  const double score_error =
      kSharpness * std::sqrt(heads.size) * ((heads.size + 4) * kFloatError + target.product_error);
  return 2 * score_error + (2 * positions + 32) * kFloatError + target.product_error + target.share_error;
}

TEST_P(EveryBackend, AttentionMatchesReferenceForAnyHeads) {
  const std::vector<int32_t> tokens = Random(1).tokens(70, kTokens);
  for (const Heads heads :
       {Heads{1, 1, 1}, {3, 3, 10}, {6, 2, 64}, {7, 1, 80}, {2, 1, 128}, {1, 1, 257}, {50, 1, 4}}) {
    const sdk::Graph graph = attention_graph(heads);
    EXPECT_TRUE(is_within(Runner(backend(), graph, {}).step({{0, 0, tokens}}),
                          Runner("reference", graph, {}).step({{0, 0, tokens}}),
                          attention_bound(GetParam(), heads, tokens.size())))
        << heads.queries << " on " << heads.keys << " heads of " << heads.size;
  }
}

TEST_P(EveryBackend, AttentionMatchesReferenceOnALongContextHoweverItIsChunked) {
  constexpr Heads kHeads = {2, 1, 6};
  constexpr uint32_t kWidth = kHeads.queries * kHeads.size;
  const sdk::Graph graph = attention_graph(kHeads);
  const std::vector<int32_t> tokens = Random(2).tokens(800, kTokens);
  const Floats whole =
      Runner(backend(), graph, {.positions = 800, .reproducible = true}).step({{0, 0, tokens}});
  EXPECT_TRUE(is_within(whole, Runner("reference", graph, {.positions = 800}).step({{0, 0, tokens}}),
                        attention_bound(GetParam(), kHeads, tokens.size())));

  Runner runner(backend(), graph, {.positions = 800, .threads = 3, .reproducible = true});
  uint32_t position = 0;
  for (const uint32_t count : {250, 5, 1, 1, 250, 11, 1, 245, 16, 19, 1}) {
    EXPECT_TRUE(has_same_bits(runner.step({{0, position, {&tokens[position], count}}}),
                              {&whole[position * kWidth], count * kWidth}))
        << "at " << position;
    position += count;
  }
}

// Long and short sequences together, as prompts and as single rows, with only some rows wanted.
TEST_P(EveryBackend, AttentionMatchesReferenceOnRaggedBatchesOfLongContexts) {
  constexpr Heads kHeads = {2, 1, 6};
  const sdk::Graph graph = attention_graph(kHeads);
  const std::vector<int32_t> tokens = Random(6).tokens(2200, kTokens);
  const auto part = [&](uint32_t sequence, uint32_t position, uint32_t count, uint32_t outputs) {
    return Runner::Part{sequence, position, std::span(tokens).subspan(position, count), outputs};
  };
  Runner runner(backend(), graph, {.positions = 2200, .sequences = 2});
  Runner reference("reference", graph, {.positions = 2200, .sequences = 2});
  for (const std::vector<Runner::Part>& parts : {std::vector{part(0, 0, 1000, 1)},
                                                 {part(0, 1000, 1020, 2), part(1, 0, 3, 3)},
                                                 {part(1, 3, 21, 19), part(0, 2020, 50, 50)},
                                                 {part(0, 2070, 1, 1), part(1, 24, 1, 1)}}) {
    EXPECT_TRUE(
        is_within(runner.step(parts), reference.step(parts), attention_bound(GetParam(), kHeads, 2200)))
        << "from " << parts[0].position;
  }
}

TEST_P(EveryBackend, AttentionIgnoresWhatLiesPastARowsPosition) {
  const sdk::Graph graph = attention_graph({4, 2, 24});
  std::vector<int32_t> tokens = Random(3).tokens(267, kTokens);
  const Floats clean = Runner(backend(), graph, {.positions = 320}).step({{0, 0, tokens}});

  Runner runner(backend(), graph, {.positions = 320});
  const std::vector<int32_t> poison(320, kPoison);
  runner.step({{0, 0, poison}});
  // Past the end lie a row of the same batch, and then what the pages held before.
  tokens.push_back(kPoison);
  const Floats dirty = runner.step({{0, 0, tokens}});
  EXPECT_TRUE(has_same_bits({dirty.data(), clean.size()}, clean));
  EXPECT_TRUE(std::isnan(dirty.back()));
  Runner untouched(backend(), graph, {.positions = 320});
  untouched.step({{0, 0, {tokens.data(), 267}, 0}});
  const Runner::Part again = {0, 266, {&tokens[266], 1}};
  EXPECT_TRUE(has_same_bits(runner.step({again}), untouched.step({again})));
}

TEST_P(EveryBackend, AttentionPassesOnANanFromTheCache) {
  Runner runner(backend(), attention_graph({2, 1, 8}), {.positions = 300});
  for (const size_t position : {3, 290}) {
    std::vector<int32_t> tokens = Random(4).tokens(300, kTokens);
    tokens[position] = kPoison;
    for (const float value : runner.step({{0, 0, tokens, 1}})) EXPECT_TRUE(std::isnan(value)) << position;
  }
}

// The first key is past the range of f16, and must still win.
TEST_P(EveryBackend, AttentionStaysFiniteWithLargeKeys) {
  Random random(5);
  core::GraphBuilder g;
  const core::Value q = g.embed(random.tensor({2, 2}, Floats{1, 0, 1, 1}));
  const core::Value k = g.embed(random.tensor({2, 2}, Floats{1e6, 0, 5, -1e6}));
  g.attention(q, k, g.embed(random.tensor({2, 2}, Floats{3, -49152, 7, 7})), 2, 1);
  EXPECT_EQ(Runner(backend(), std::move(g).finish(), {}).count_to(2), (Floats{3, -49152, 3, -49152}));
}

}  // namespace
}  // namespace aprhost::test
