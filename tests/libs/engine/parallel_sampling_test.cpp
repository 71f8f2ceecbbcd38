// Sampling on several threads, with a vocabulary that is large enough to divide.
#include <atomic>
#include <cmath>
#include <numeric>
#include <thread>

#include "tests/libs/engine/engine_fixture.hpp"

namespace aprhost::engine {
namespace {

constexpr uint32_t kManyTokens = 8999;
constexpr uint32_t kThreads = 3;

// They are so coarse that many are equal, and a third of them are masked.
std::vector<float> coarse_logits(size_t count, std::mt19937& random) {
  std::vector<float> logits(count);
  for (float& logit : logits) logit = std::round(std::normal_distribution<float>(0, 12)(random)) / 4;
  std::fill_n(logits.begin() + random() % (count - count / 3), count / 3, -INFINITY);
  return logits;
}

Tokens best_first(const std::vector<float>& logits) {
  Tokens tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  std::ranges::stable_sort(tokens, std::greater(), [&](int32_t token) { return logits[token]; });
  return tokens;
}

TEST(Passes, SelectWhatSortingDoes) {
  std::mt19937 random(1);
  Passes passes;
  for (const uint32_t count : {65U, 128U, 131U, kManyTokens}) {
    const std::vector<float> logits = coarse_logits(count, random);
    const Tokens sorted = best_first(logits);
    for (const uint32_t top_count : {1U, 2U, 40U, count / 64, count}) {
      std::vector<aprh_candidate> top(top_count);
      passes.select_top(logits, top, Workers(kThreads));
      for (size_t rank = 0; rank < top_count; ++rank) {
        ASSERT_EQ(top[rank].token, sorted[rank]) << top_count << " of " << count;
        ASSERT_EQ(top[rank].logit, logits[sorted[rank]]);
      }
    }
  }
}

TEST(Passes, FindANaNAnywhere) {
  for (const uint32_t token : {0U, 63U, 4097U, kManyTokens - 3, kManyTokens - 1}) {
    std::vector<float> logits(kManyTokens, 1);
    std::vector<float> logprobs;
    logits[token] = NAN;
    const std::string error =
        test::error_of([&] { Passes().log_softmax(logits, logprobs, Workers(kThreads)); });
    EXPECT_NE(error.find(sdk::concat("for token ", token, ';')), std::string::npos) << error;
  }
}

TEST(Passes, GiveTheLogarithmsOfTheProbabilities) {
  std::mt19937 random(2);
  const std::vector<float> logits = coarse_logits(kManyTokens, random);
  double total = 0;
  for (const double logit : logits) total += std::exp(logit);
  std::vector<float> logprobs;
  Passes().log_softmax(logits, logprobs, Workers(kThreads));
  for (size_t token = 0; token < kManyTokens; ++token) {
    if (std::isinf(logits[token])) {
      ASSERT_EQ(logprobs[token], -INFINITY);
    } else {
      ASSERT_NEAR(logprobs[token], logits[token] - std::log(total), 2e-5);
    }
  }
}

// The tokens that may be drawn, each with the sum of the weights up to it.
std::vector<std::pair<double, int32_t>> running_sums(const std::vector<float>& logits,
                                                     const Sampling& sampling) {
  Tokens order = best_first(logits);
  const float peak = logits[order[0]];
  if (sampling.top_k != 0) order.resize(sampling.top_k);
  if (sampling.top_k == 0 && sampling.top_p == 1) std::ranges::sort(order);
  const auto weight = [&](int32_t token) {
    return exp_of_negative((logits[token] - peak) / sampling.temperature);
  };
  double total = 0;
  for (const int32_t token : order) total += weight(token);
  std::vector<std::pair<double, int32_t>> sums;
  double sum = 0;
  for (const int32_t token : order) {
    if (weight(token) >= sampling.min_p && sum < sampling.top_p * total)
      sums.emplace_back(sum += weight(token), token);
  }
  return sums;
}

TEST(Sampler, ASeedPicksTheTokenThatAWalkThroughAllWeightsDoes) {
  std::mt19937 random(3);
  const Sampling settings[] = {{.temperature = 3},
                               {.temperature = 0.1F},
                               {.temperature = 1, .top_p = 0.3F},
                               {.temperature = 1, .top_p = 0.99F},
                               {.temperature = 2, .min_p = 0.01F},
                               {.temperature = 2, .top_p = 0.9F, .min_p = 0.03F},
                               {.temperature = 0.8F, .top_k = 40, .top_p = 0.95F, .min_p = 0.05F}};
  for (const Sampling& sampling : settings) {
    const std::vector<float> logits = coarse_logits(kManyTokens, random);
    const auto sums = running_sums(logits, sampling);
    Sampler sampler(sampling, kManyTokens);
    std::mt19937_64 numbers(sampling.seed);
    for (uint32_t draw = 0; draw < 12; ++draw) {
      const double target = sums.back().first * std::ldexp(numbers() >> 11, -53);
      std::vector<float> copy = logits;
      ASSERT_EQ(sampler.sample(copy, {}, Workers(1 + draw % kThreads)),
                std::ranges::upper_bound(sums, std::pair(target, 0))->second)
          << "setting " << &sampling - settings << ", draw " << draw;
    }
  }
}

class Masking : public Constraint {
 public:
  explicit Masking(std::function<void(std::span<float>)> mask) : mask_(std::move(mask)) {}
  void mask(std::span<float> logits) override { mask_(logits); }
  void accept(int32_t) override {}

 private:
  std::function<void(std::span<float>)> mask_;
};

class ManySequences : public testing::Test {
 protected:
  static std::unique_ptr<core::Program> program(uint32_t thread_count) {
    static const sdk::Graph graph = [] {
      std::mt19937 random(4);
      std::vector<float> values(kManyTokens * kWidth);
      for (float& value : values) value = static_cast<float>(random() % 201) / 200 - 0.5F;
      const auto table = sdk::Tensor::from_floats("table", {kManyTokens, kWidth}, values);
      core::GraphBuilder g;
      const core::Value x = g.embed(table);
      g.matmul(g.add(x, g.attention(x, x, x, 16, 0.25F)), table.renamed("output"));
      return std::move(g).finish();
    }();
    return compile(test::registry(), graph,
                   {.name = "cpu", .thread_count = thread_count, .reproducible = true},
                   {.context_tokens = 30, .sequence_count = 6, .spare_outputs = 4});
  }

  static Request request(uint32_t number) {
    Request request{
        .prompt = random_tokens(5, number),
        .max_tokens = 3 + number,
        .sampling = {.temperature = 1, .top_k = number % 3 * 20, .repeat_penalty = 1.5F, .seed = number}};
    request.top_logprob_count = number;
    request.scores_prompt = number == 1;
    if (number == 2) {
      request.constraint = std::make_shared<Masking>([count = 0](std::span<float> logits) mutable {
        if (++count == 3) sdk::fail(sdk::Status::kFailed, "no third token");
        std::ranges::fill(logits.subspan(100), -INFINITY);
      });
    }
    return request;
  }

  // Every call of the requests' callbacks, each of which starts with its request's number.
  static std::vector<std::string> events(uint32_t thread_count, const std::vector<uint32_t>& numbers) {
    Engine engine(program(thread_count));
    std::vector<std::string> events;
    for (const uint32_t number : numbers) {
      const auto add = [&events, number, caller = std::this_thread::get_id()](const auto&... words) {
        EXPECT_EQ(std::this_thread::get_id(), caller);
        events.push_back(sdk::concat(number, ' ', words...));
        return true;
      };
      Request one = request(number);
      one.on_token = [add](int32_t token) { return add("token ", token); };
      one.on_finish = [add](const Outcome&) { add("end"); };
      one.on_error = [add](const sdk::Error& error) { add(error.what()); };
      if (number != 4) {
        one.on_logprobs = [add](const Logprobs& logprobs) {
          add(logprobs.token, " has ", logprobs.chosen);
          for (const aprh_candidate& best : logprobs.best) add("beside ", best.token, " with ", best.logit);
        };
      }
      engine.submit(std::move(one));
    }
    drain(engine);
    return events;
  }
};

TEST_F(ManySequences, HaveTheEventsThatEachHasAloneAndInOneOrder) {
  const std::vector<uint32_t> numbers = {0, 1, 2, 3, 4, 5};
  const std::vector<std::string> together = events(kThreads, numbers);
  EXPECT_EQ(together, events(1, numbers));
  EXPECT_EQ(std::ranges::count(together, "2 no third token"), 1);
  for (const uint32_t number : numbers) {
    std::vector<std::string> own = together;
    std::erase_if(own, [&](const std::string& event) { return !event.starts_with(std::to_string(number)); });
    EXPECT_EQ(own, events(kThreads, {number}));
  }
}

TEST_F(ManySequences, AreMaskedAtTheSameTime) {
  Engine engine(program(kThreads));
  std::atomic<uint32_t> arrived = 0;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  const auto meet = [&](std::span<float>) {
    for (++arrived; arrived < kThreads; std::this_thread::yield())
      ASSERT_LT(std::chrono::steady_clock::now(), deadline);
  };
  Reply replies[kThreads];
  for (Reply& reply : replies)
    submit(engine, {.prompt = {1}, .max_tokens = 1, .constraint = std::make_shared<Masking>(meet)}, reply);
  engine.step();
  for (const Reply& reply : replies) EXPECT_EQ(reply.tokens.size(), 1);
}

TEST_F(ManySequences, PassOnAnyExceptionOfAMaskWhenItsTurnComes) {
  Engine engine(program(kThreads));
  const auto fail = [](std::span<float>) { throw std::length_error("mask"); };
  Reply replies[3];
  submit(engine, {.prompt = {1}, .max_tokens = 2}, replies[0]);
  submit(engine, {.prompt = {2}, .max_tokens = 2, .constraint = std::make_shared<Masking>(fail)}, replies[1]);
  submit(engine, {.prompt = {3}, .max_tokens = 2}, replies[2]);
  EXPECT_THROW(engine.step(), std::length_error);
  EXPECT_EQ(replies[0].tokens.size(), 1);
  EXPECT_TRUE(replies[2].tokens.empty());
}

}  // namespace
}  // namespace aprhost::engine
