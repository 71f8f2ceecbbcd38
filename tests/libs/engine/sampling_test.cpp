#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "aprhost/sdk/backend.hpp"
#include "libs/engine/sampler.hpp"
#include "libs/engine/stop_strings.hpp"
#include "tests/support/support.hpp"

namespace aprhost::engine {
namespace {

std::vector<float> logits_of(const std::vector<double>& weights) {
  std::vector<float> logits;
  logits.reserve(weights.size());
  for (const double weight : weights) logits.push_back(std::log(weight) + 7);
  return logits;
}

// Each token must be drawn as often as its weight says, within five standard deviations.
void expect_distribution(const Sampling& sampling, const std::vector<double>& weights) {
  constexpr int kDraws = 20000;
  const std::vector<float> logits = logits_of({0.1, 0.4, 0.05, 0.3, 0.15});
  Sampler sampler(sampling, logits.size());
  std::vector<int> counts(logits.size());
  for (int i = 0; i < kDraws; ++i) {
    std::vector<float> copy = logits;
    ++counts[sampler.sample(copy, {})];
  }
  for (size_t token = 0; token < counts.size(); ++token) {
    const double p = weights[token] / std::accumulate(weights.begin(), weights.end(), 0.0);
    EXPECT_NEAR(counts[token], p * kDraws, 5 * std::sqrt(kDraws * p * (1 - p))) << "token " << token;
  }
}

TEST(Sampler, Greedy) { expect_distribution({}, {0, 1, 0, 0, 0}); }
TEST(Sampler, Plain) { expect_distribution({.temperature = 1}, {0.1, 0.4, 0.05, 0.3, 0.15}); }
TEST(Sampler, HalfTheTemperatureSquares) { expect_distribution({.temperature = 0.5F}, {4, 64, 1, 36, 9}); }
TEST(Sampler, TinyTemperature) { expect_distribution({.temperature = 1e-40F}, {0, 1, 0, 0, 0}); }
TEST(Sampler, TopK) { expect_distribution({.temperature = 1, .top_k = 2}, {0, 4, 0, 3, 0}); }
TEST(Sampler, TopKPastTheVocabulary) {
  expect_distribution({.temperature = 1, .top_k = 99}, {2, 8, 1, 6, 3});
}
TEST(Sampler, TopP) { expect_distribution({.temperature = 1, .top_p = 0.8F}, {0, 8, 0, 6, 3}); }
TEST(Sampler, TopPOfZero) { expect_distribution({.temperature = 1, .top_p = 0}, {0, 1, 0, 0, 0}); }
TEST(Sampler, MinP) { expect_distribution({.temperature = 1, .min_p = 0.2F}, {2, 8, 0, 6, 3}); }
TEST(Sampler, MinPOfOne) { expect_distribution({.temperature = 1, .min_p = 1}, {0, 1, 0, 0, 0}); }
// After top-k the best two hold 0.7 / 0.85 = 0.82.
TEST(Sampler, TopPFollowsTopK) {
  expect_distribution({.temperature = 1, .top_k = 3, .top_p = 0.8F}, {0, 4, 0, 3, 0});
}

TEST(Sampler, ASeedGivesTheSameTokensFromCandidatesAndFromAllLogits) {
  const Sampling sampling{.temperature = 1.3F, .top_k = 5, .top_p = 0.9F, .seed = 3};
  Sampler from_all(sampling, 100);
  Sampler from_best(sampling, 100);
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<float> logits(100);
    for (float& logit : logits) logit = std::normal_distribution<float>()(random);
    std::vector<aprh_candidate> best(from_best.candidates_needed() + 3);
    sdk::select_top(logits, best);
    ASSERT_EQ(from_best.sample(best), from_all.sample(logits, {}));
  }
}

TEST(Sampler, ThePenaltyAppliesOnceAndOnlyInsideItsWindow) {
  const auto pick = [](std::vector<float> logits, const std::vector<int32_t>& history) {
    return Sampler({.repeat_penalty = 2, .repeat_window = 2}, 3).sample(logits, history);
  };
  EXPECT_EQ(pick({4, 3, 1}, {0}), 1);
  EXPECT_EQ(pick({4, 1.5, 1}, {0, 0}), 0);
  EXPECT_EQ(pick({4, 3, 1}, {0, 2, 2}), 0);
  EXPECT_EQ(pick({-2, -3, -9}, {0}), 1);
}

TEST(Sampler, RefusesLogitsThatAreNotNumbers) {
  for (const float temperature : {0.0F, 1.0F}) {
    for (const float bad : {NAN, INFINITY}) {
      std::vector<float> logits = {1, bad, 2};
      EXPECT_TRUE(test::error_of([&] { Sampler({temperature}, 3).sample(logits, {}); }).starts_with("8: "));
    }
  }
}

TEST(StopStrings, NoneOfAStopThatSpansTokensIsSent) {
  StopStrings stops({"DEFGHIJ"});
  EXPECT_EQ(stops.push("ABC"), "ABC");
  for (const char* piece : {"DEF", "G", "HI", "J", "K"}) EXPECT_EQ(stops.push(piece), "");
  EXPECT_TRUE(stops.stopped());
  EXPECT_EQ(stops.finish(), "");
}

TEST(StopStrings, AnyCutOfTheTextGivesWhatLiesBeforeTheStop) {
  std::mt19937 random(2);
  const auto letters = [&](size_t count) {
    std::string text;
    while (text.size() < count) text += "ab"[random() % 2];
    return text;
  };
  for (int round = 0; round < 2000; ++round) {
    const std::string stop = letters(1 + random() % 6);
    const std::string text = letters(random() % 24);
    StopStrings stops({stop, "never"});
    std::string shown;
    for (size_t at = 0, length = 0; at < text.size(); at += length) {
      length = 1 + random() % 4;
      shown += stops.push(text.substr(at, length));
    }
    ASSERT_EQ(shown + stops.finish(), text.substr(0, text.find(stop))) << text << " until " << stop;
    ASSERT_EQ(stops.stopped(), text.find(stop) != std::string::npos);
  }
}

TEST(Sampler, SuppressedTokensAreDrawnOnlyIfNothingElseIsAllowed) {
  const Sampling sampling{.suppressed_tokens = {0}, .suppressed_first_tokens = {1}};
  Sampler from_all(sampling, 4);
  Sampler from_best(sampling, 4);
  const aprh_candidate best[] = {{0, 4}, {1, 3}, {2, 2}};
  for (const int32_t expected : {2, 1}) {
    std::vector<float> logits = {4, 3, 2, 1};
    EXPECT_EQ(from_all.sample(logits, {}), expected);
    EXPECT_EQ(from_best.sample(std::span(best).first(from_best.candidates_needed())), expected);
  }
  std::vector<float> masked = {4, -INFINITY, -INFINITY, -INFINITY};
  EXPECT_EQ(from_all.sample(masked, {}), 0);
}

}  // namespace
}  // namespace aprhost::engine
