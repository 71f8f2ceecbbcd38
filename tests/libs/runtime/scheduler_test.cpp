#include "libs/runtime/scheduler.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <random>

#include "core/graph_builder.hpp"
#include "libs/engine/compile.hpp"
#include "tests/support/support.hpp"

namespace aprhost::runtime {
namespace {

using engine::Finish;
using Tokens = std::vector<int32_t>;

constexpr uint32_t kVocabulary = 20;
constexpr uint32_t kWidth = 16;
constexpr uint32_t kContext = 1 << 16;  // A reply without a limit outlasts any test.

// Each token depends on all before it, so a cache that is mixed up or lost shows.
std::unique_ptr<engine::Engine> make_engine(uint32_t context) {
  std::mt19937 random(1);
  const auto matrix = [&](const char* name, uint64_t rows, float gain) {
    std::vector<float> values(rows * kWidth);
    for (float& value : values) value = std::normal_distribution<float>(0, gain)(random);
    return sdk::Tensor::from_floats(name, {rows, kWidth}, values);
  };
  core::GraphBuilder g;
  const core::Value x = g.embed(matrix("table", kVocabulary, 1));
  const core::Value k = g.matmul(x, matrix("k", kWidth, 0.2F));
  const core::Value v = g.matmul(x, matrix("v", kWidth, 1));
  g.matmul(g.add(x, g.attention(x, k, v, kWidth, 0.25F)), matrix("output", kVocabulary, 0.2F));
  return std::make_unique<engine::Engine>(engine::compile(test::registry(), std::move(g).finish(),
                                                          {"reference"},
                                                          {.context_tokens = context, .sequence_count = 3}));
}

std::unique_ptr<core::Program> compile_again(const core::Program& current) {
  return engine::compile_like(test::registry(), current, "reference");
}

Scheduler::GroupId submit(Scheduler& scheduler, std::vector<engine::Request> requests) {
  const Scheduler::GroupId group = scheduler.new_group();
  scheduler.submit(group, std::move(requests));
  return group;
}

// Outlives the scheduler. A second ending would throw from `set_value`.
struct Reply {
  engine::Request request(uint32_t seed, uint32_t max_tokens) {
    Tokens prompt(1 + seed % 7 * 12, 3);
    prompt.push_back(seed % kVocabulary);
    return {.prompt = prompt,
            .max_tokens = max_tokens,
            .sampling = {.temperature = 1, .seed = seed},
            .on_token =
                [this](int32_t token) {
                  tokens.push_back(token);
                  ++token_count;
                  return true;
                },
            .on_finish =
                [this](const engine::Outcome& outcome) {
                  promise.set_value(outcome.finish == Finish::kCancelled ? "cancelled" : "finished");
                },
            .on_error = [this](const sdk::Error& error) { promise.set_value(error.what()); }};
  }

  bool has_ended() const { return ending.wait_for(std::chrono::seconds(0)) == std::future_status::ready; }

  void wait_for_more_tokens() const {
    for (const size_t before = token_count; token_count < before + 3;) std::this_thread::yield();
  }

  Tokens tokens;  // To be read after `ending`.
  std::atomic<size_t> token_count = 0;
  std::promise<std::string> promise;
  std::shared_future<std::string> ending = promise.get_future();
};

class SteppedBy : public testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(Scheduler, SteppedBy, testing::Values("background", "callers"),
                         [](const auto& given) { return given.param; });

TEST_P(SteppedBy, RepliesAreThoseOfAnEngineAloneAmidCancelsAndSwaps) {
  constexpr uint32_t kThreads = 6;
  constexpr uint32_t kLength = 10;
  std::vector<Reply> replies(120);
  Scheduler scheduler(make_engine(128));
  if (GetParam() == "background") scheduler.run_in_background([] { ADD_FAILURE(); });
  std::vector<std::jthread> clients;
  for (uint32_t thread = 0; thread < kThreads; ++thread) {
    clients.emplace_back([&, thread] {
      for (uint32_t i = 2 * thread; i < replies.size(); i += 2 * kThreads) {
        const auto group =
            submit(scheduler, {replies[i].request(i, kLength), replies[i + 1].request(i + 1, kLength)});
        if (i % 5 == 0) scheduler.cancel(group);
        if (i % 7 == 0) scheduler.swap("reference", compile_again);
        EXPECT_LE(scheduler.status().load.running_requests, 3U);
        for (const Reply* reply : {&replies[i], &replies[i + 1]}) {
          while (GetParam() == "callers" && !reply->has_ended()) scheduler.advance();
          reply->ending.wait();
        }
      }
    });
  }
  clients.clear();

  for (uint32_t i = 0; i < replies.size(); ++i) {
    Reply alone;
    const auto engine = make_engine(128);
    engine->submit(alone.request(i, kLength));
    while (engine->step()) {
    }
    if (replies[i].ending.get() == "cancelled") {
      EXPECT_EQ(i / 2 % 5, 0U);
      alone.tokens.resize(replies[i].tokens.size());
    }
    EXPECT_EQ(replies[i].tokens, alone.tokens) << i;
  }
  EXPECT_FALSE(scheduler.status().failure);
}

TEST(Scheduler, KeepsSteppingWhileASwapCompilesAndAfterOneFails) {
  Reply reply;
  Scheduler scheduler(make_engine(kContext));
  scheduler.run_in_background([] { ADD_FAILURE(); });
  const auto group = submit(scheduler, {reply.request(1, kContext)});
  const engine::SwapReport report = scheduler.swap("reference", [&](const core::Program& current) {
    reply.wait_for_more_tokens();
    return compile_again(current);
  });
  EXPECT_GT(report.moved_tokens, 0U);
  EXPECT_THROW(scheduler.swap("reference",
                              [](const core::Program& current) {
                                return engine::compile_like(test::registry(), current, "abacus");
                              }),
               sdk::Error);
  reply.wait_for_more_tokens();
  scheduler.cancel(group);
  EXPECT_EQ(reply.ending.get(), "cancelled");
}

TEST(Scheduler, WithoutAThreadOnlyAdvancingSteps) {
  Reply reply;
  Scheduler scheduler(make_engine(128));
  submit(scheduler, {reply.request(0, 10)});
  for (int step = 0; step < 3; ++step) scheduler.advance();
  EXPECT_EQ(scheduler.swap("reference", compile_again).moved_tokens, 4U);
  EXPECT_EQ(reply.tokens.size(), 3U);
}

TEST(Scheduler, ACancelDuringTheStepEndsTheRequestThatFollowsUp) {
  Reply first;
  Reply second;
  Scheduler scheduler(make_engine(128));
  const Scheduler::GroupId group = scheduler.new_group();
  engine::Request request = first.request(0, 1);
  request.on_finish = [&](const engine::Outcome&) {
    scheduler.cancel(group);
    scheduler.follow_up(group, second.request(0, 10));
  };
  scheduler.submit(group, {request});
  while (!second.has_ended()) scheduler.advance();
  EXPECT_EQ(second.ending.get(), "cancelled");
}

TEST(Scheduler, ARequestThatTheEngineRefusesFailsAlone) {
  Reply bad;
  Reply empty;
  Reply good;
  Scheduler scheduler(make_engine(32));
  scheduler.run_in_background([] { ADD_FAILURE(); });
  submit(scheduler, {bad.request(6, 1), empty.request(0, 0), good.request(0, 4)});
  EXPECT_NE(bad.ending.get().find("context of 32"), std::string::npos);
  EXPECT_EQ(empty.ending.get(), "finished");
  EXPECT_EQ(good.ending.get(), "finished");
  EXPECT_EQ(good.tokens.size(), 4U);
}

TEST(Scheduler, IfTheEngineFailsEveryRequestIsTold) {
  Reply running;
  Reply culprit;
  Reply later;
  std::promise<void> failed;
  Scheduler scheduler(make_engine(kContext));
  scheduler.run_in_background([&] { failed.set_value(); });
  engine::Request request = culprit.request(0, 1);
  request.on_token = [](int32_t) -> bool { throw std::bad_alloc(); };
  submit(scheduler, {running.request(0, kContext), request});
  failed.get_future().wait();
  submit(scheduler, {later.request(0, 1)});
  for (const Reply* reply : {&running, &culprit, &later}) {
    EXPECT_EQ(reply->ending.get(), "the engine has failed: std::bad_alloc");
  }
  EXPECT_TRUE(scheduler.status().failure);
  EXPECT_THROW(scheduler.swap("reference", compile_again), sdk::Error);
}

}  // namespace
}  // namespace aprhost::runtime
