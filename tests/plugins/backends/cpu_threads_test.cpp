// The CPU backend cuts its work differently for each thread count, and must give the same bits.
#include <gtest/gtest.h>

#include <cmath>

#include "core/graph_builder.hpp"
#include "libs/conform/backend/runner.hpp"
#include "tests/support/support.hpp"

namespace aprhost::cpu {
namespace {

using conform::Floats;
using conform::Random;
using conform::Runner;
using core::Value;
using sdk::CacheKind;

constexpr uint32_t kTokens = 97;
constexpr uint32_t kWidth = 256;
constexpr uint32_t kDepth = 1500;
constexpr uint32_t kSequences = 3;

// Narrow models with the heads of real ones.
class Family {
 public:
  // Two heads of the cache, the second layer's with a window.
  sdk::Graph dense() && {
    for (const uint32_t window : {0, 600}) {
      const Value h = norm(x_, kWidth);
      add(attention(h, 12, cached(h, 2, 32), 32, 0.2F, window), 12 * 32);
    }
    const Value h = norm(x_, kWidth);
    add(g_.mul(g_.silu(linear(h, kWidth, 512)), linear(h, kWidth, 512)), 512);
    return finish();
  }

  // One large head of float32, whose cache a second layer shares, and norms after the blocks.
  sdk::Graph gemma() && {
    Value h = norm(x_, kWidth);
    const std::pair cache = cached(h, 1, 128);
    for (int layer = 0; layer < 2; ++layer, h = norm(x_, kWidth)) {
      const Value mixed = linear(attention(h, 16, cache, 128, 1, 0), 16 * 128, kWidth);
      x_ = g_.scale(g_.add(x_, norm(mixed, kWidth)), 0.9F);
    }
    x_ = h;
    return finish();
  }

  // A recurrent layer with heads of one strip and a quarter, then experts.
  sdk::Graph hybrid() && {
    Value h = norm(x_, kWidth);
    const Value mixed = g_.silu(g_.convolution(linear(h, kWidth, 608), random_.tensor({608, 4})));
    const Value y = g_.gated_delta({g_.slice(mixed, 0, 64), g_.slice(mixed, 64, 64),
                                    g_.slice(mixed, 128, 480), linear(h, kWidth, 6), linear(h, kWidth, 6),
                                    random_.tensor({6}, Floats(6, -0.1)), random_.tensor({6}), 32, 1, 0.1});
    add(g_.mul(norm(y, 80), g_.silu(linear(h, kWidth, 480))), 480);
    h = norm(x_, kWidth);
    const auto stack = [&](uint32_t rows, uint32_t depth) {
      return conform::stacked(random_.matrix("q8_0", 12 * rows, depth, 0.1), 12);
    };
    x_ = g_.add(x_, g_.experts(h, linear(h, kWidth, 12),
                               {stack(64, kWidth), stack(64, kWidth), stack(kWidth, 64), 3, true}));
    // A last cache, so that all rows go through the experts.
    h = norm(x_, kWidth);
    add(attention(h, 2, cached(h, 1, 16), 16, 0.2F, 20), 32);
    return finish();
  }

 private:
  Value norm(Value x, uint32_t size) { return g_.rms_norm(x, random_.tensor({size}), 0.01); }
  Value linear(Value x, uint32_t inputs, uint32_t outputs) {
    return g_.matmul(
        x, random_.matrix(inputs % 256 == 0 ? "q4_k" : "q8_0", outputs, inputs, 2 / std::sqrt(inputs)));
  }
  Value heads(Value x, uint32_t count, uint32_t size) {
    return g_.rope(norm(linear(x, kWidth, count * size), size), random_.tensor({size / 4}), size);
  }
  std::pair<Value, Value> cached(Value x, uint32_t count, uint32_t size) {
    const Value k = heads(x, count, size);
    return {k, norm(linear(x, kWidth, count * size), size)};
  }
  Value attention(Value x, uint32_t count, std::pair<Value, Value> cache, uint32_t size, float scale,
                  uint32_t window) {
    return g_.attention(heads(x, count, size), cache.first, cache.second, size, scale, window);
  }
  void add(Value h, uint32_t width) { x_ = g_.add(x_, linear(h, width, kWidth)); }
  sdk::Graph finish() {
    linear(norm(x_, kWidth), kWidth, kTokens);
    return std::move(g_).finish();
  }

  Random random_{1};
  core::GraphBuilder g_;
  Value x_ = g_.embed(random_.tensor({kTokens, kWidth}));
};

// The logits of batches of every kind. Sequence 0 starts at kDepth, after a cache of random values.
Floats logits_of(const sdk::Graph& graph, uint32_t threads, bool reproducible) {
  Runner runner(
      test::registry(), "cpu", graph,
      {.positions = kDepth + 200, .sequences = kSequences, .threads = threads, .reproducible = reproducible});
  Random random(2);
  for (const CacheKind kind : {CacheKind::kPage, CacheKind::kWindowPage}) {
    const size_t count = graph.cache_values(kind) * sdk::kPageTokens;
    for (uint32_t page = 0; count != 0 && page * sdk::kPageTokens < kDepth; ++page)
      runner.write_page(0, page, sdk::kPageTokens, random.floats(count), kind);
  }
  if (const size_t count = graph.cache_values(CacheKind::kState); count != 0)
    runner.write_state(0, random.floats(count));
  const std::vector<int32_t> tokens = random.tokens(300, kTokens);
  uint32_t positions[kSequences] = {kDepth, 0, 0};
  Floats all;
  // The rows of each sequence. The 34 of the first pass the end of a chunk.
  const std::vector<std::vector<uint32_t>> batches = {{1},      {4},       {17},     {34, 1, 20},
                                                      {0, 270}, {1, 1, 1}, {2, 3, 1}};
  for (const std::vector<uint32_t>& counts : batches) {
    std::vector<Runner::Part> parts;
    for (uint32_t sequence = 0; sequence < counts.size(); ++sequence) {
      const uint32_t count = counts[sequence];
      if (count == 0) continue;
      parts.push_back(
          {sequence, positions[sequence], std::span(tokens).subspan(sequence, count), std::min(count, 19U)});
      positions[sequence] += count;
    }
    const Floats logits = runner.step(parts);
    all.insert(all.end(), logits.begin(), logits.end());
  }
  return all;
}

void expect_same_bits(const sdk::Graph& graph) {
  for (const bool reproducible : {false, true}) {
    const Floats expected = logits_of(graph, 1, reproducible);
    for (const uint32_t threads : reproducible ? std::vector{3U, 64U} : std::vector{2U, 16U, 192U})
      EXPECT_EQ(conform::has_same_bits(logits_of(graph, threads, reproducible), expected), std::nullopt)
          << threads;
  }
}

TEST(AnyThreadCount, GivesADenseModelTheSameBits) { expect_same_bits(Family().dense()); }
TEST(AnyThreadCount, GivesLargeSharedHeadsTheSameBits) { expect_same_bits(Family().gemma()); }
TEST(AnyThreadCount, GivesRecurrenceAndExpertsTheSameBits) { expect_same_bits(Family().hybrid()); }

TEST(AnyThreadCount, FindsTheBestLogitsOfEachRow) {
  constexpr uint32_t kLogits = 40'001;
  Random random(3);
  Floats logits(3 * kLogits);
  for (float& logit : logits) logit = random.below(5000);  // With ties.
  core::GraphBuilder g;
  g.embed(random.tensor({3, kLogits}, logits));
  const sdk::Graph graph = std::move(g).finish();
  const std::vector<int32_t> rows = {2, 0, 1};
  for (const uint32_t threads : {7, 192}) {
    Runner runner(test::registry(), "cpu", graph, {.positions = 3, .threads = threads});
    for (const uint32_t count : {1, 40, 300}) {
      const std::vector<aprh_candidate> top = runner.top({{0, 0, rows}}, count);
      for (size_t row = 0; row < rows.size(); ++row) {
        std::vector<aprh_candidate> expected(count);
        sdk::select_top({&logits[rows[row] * kLogits], kLogits}, expected);
        for (size_t i = 0; i < count; ++i) {
          ASSERT_EQ(top[row * count + i].token, expected[i].token) << threads << " threads, top " << count;
          ASSERT_EQ(top[row * count + i].logit, expected[i].logit);
        }
      }
    }
  }
}

}  // namespace
}  // namespace aprhost::cpu
