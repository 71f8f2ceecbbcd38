// Batching, the prefix cache, scoring, cancelling and swaps.
#include <cmath>

#include "libs/engine/score.hpp"
#include "tests/libs/engine/engine_fixture.hpp"

namespace aprhost::engine {
namespace {

INSTANTIATE_TEST_SUITE_P(Backends, EngineOn,
                         testing::Combine(testing::Values("reference", "cpu"),
                                          testing::Values(Memory::kFull, Memory::kWindow, Memory::kState)),
                         name_of);

TEST_P(EngineOn, AGreedyReplyFollowsTheLogitsOfItsOwnText) {
  Tokens text = random_tokens(60, 1);
  const Tokens reply = alone({.prompt = text, .max_tokens = 12}).tokens;
  text.insert(text.end(), reply.begin(), reply.end());
  Tokens best;
  const auto scoring = program({.context_tokens = 72, .outputs_per_sequence = 72});
  Scorer(*scoring, text.size()).feed(text, [&](std::span<const float> logits) {
    for (size_t row = 59; row < 71; ++row) {
      const auto values = logits.subspan(row * kVocabulary, kVocabulary);
      best.push_back(std::ranges::max_element(values) - values.begin());
    }
  });
  EXPECT_EQ(reply, best);
}

TEST_P(EngineOn, RepliesInABatchEqualRepliesAlone) {
  const Sampling samplings[] = {{}, {.temperature = 1, .top_k = 8, .seed = 1}, {.temperature = 1, .seed = 2}};
  std::vector<Request> requests;
  for (const size_t length : {3, 530, 1, 64, 129, 65, 7}) {
    requests.push_back({random_tokens(length, length), static_cast<uint32_t>(5 + length % 11),
                        samplings[requests.size() % 3]});
  }
  Engine engine(program({.context_tokens = 600, .sequence_count = 3}));
  std::vector<Reply> replies(requests.size());
  for (size_t i = 0; i < requests.size(); ++i) submit(engine, requests[i], replies[i]);
  drain(engine);
  for (size_t i = 0; i < requests.size(); ++i) {
    EXPECT_EQ(replies[i].tokens.size(), requests[i].max_tokens);
    EXPECT_EQ(replies[i].tokens, alone(requests[i]).tokens) << "request " << i;
  }
}

TEST_P(EngineOn, APromptThatBeginsAlikeKeepsTheCache) {
  Engine engine(program({200}));
  Request request{.prompt = random_tokens(100, 1), .max_tokens = 8};
  const Reply first = run(engine, request);
  const Reply again = run(engine, request);
  EXPECT_EQ(again.outcome->cached_prompt_tokens, memory() == Memory::kState ? 64 : 99);
  EXPECT_EQ(again.tokens, first.tokens);

  request.prompt[70] = (request.prompt[70] + 1) % kVocabulary;
  const Reply forked = run(engine, request);
  EXPECT_EQ(forked.outcome->cached_prompt_tokens, memory() == Memory::kState ? 64 : 70);
  EXPECT_EQ(forked.tokens, alone(request).tokens);
}

TEST_P(EngineOn, RequestsThatArriveTogetherShareTheirBeginning) {
  Engine engine(program({.context_tokens = 700, .sequence_count = 4}));
  std::vector<Request> requests(4, {.prompt = random_tokens(660, 1), .max_tokens = 3});
  std::vector<Reply> replies(requests.size());
  for (size_t i = 0; i < requests.size(); ++i) {
    requests[i].prompt[650] = i;
    submit(engine, requests[i], replies[i]);
  }
  drain(engine);
  for (size_t i = 1; i < requests.size(); ++i) {
    EXPECT_GE(replies[i].outcome->cached_prompt_tokens, 512) << "request " << i;
    EXPECT_EQ(replies[i].tokens, alone(requests[i]).tokens) << "request " << i;
  }
  EXPECT_LE(engine.load().held_pages, 11 + 3 * 3);
}

TEST_P(EngineOn, ABeginningThatAllPromptsHaveStays) {
  Engine engine(program({700}));
  for (uint32_t i = 0; i < 5; ++i) {
    Request request{.prompt = random_tokens(200, 1), .max_tokens = 2};
    for (const int32_t token : random_tokens(200, 2 + i)) request.prompt.push_back(token);
    const Reply reply = run(engine, request);
    EXPECT_GE(reply.outcome->cached_prompt_tokens, i < 2 ? 0 : 192) << "request " << i;
    EXPECT_EQ(reply.tokens, alone(request).tokens) << "request " << i;
  }
}

TEST_P(EngineOn, ANextTurnStartsFromTheLastOne) {
  Engine engine(program({700}));
  Request request{.prompt = random_tokens(300, 1), .max_tokens = 100};
  const Tokens first = run(engine, request).tokens;
  request.prompt.insert(request.prompt.end(), first.begin(), first.end());
  request.prompt.resize(420, 7);
  const Reply second = run(engine, request);
  EXPECT_EQ(second.outcome->cached_prompt_tokens, 399);
  EXPECT_EQ(second.tokens, alone(request).tokens);

  // As when a template leaves out the reasoning of earlier turns.
  request.prompt.resize(417);
  request.prompt.resize(440, 9);
  const Reply third = run(engine, request);
  EXPECT_GE(third.outcome->cached_prompt_tokens, 384 - (memory() == Memory::kFull ? 0 : 128));
  EXPECT_EQ(third.tokens, alone(request).tokens);
}

TEST_P(EngineOn, NoMixOfRequestsCancellationsAndSwapsChangesAReply) { expect_no_mix_to_change_a_reply(); }

TEST_P(EngineOn, OnlyRequestsOfOneScopeShareTheirBeginning) {
  Engine engine(program({.context_tokens = 200, .sequence_count = 3}));
  const auto cached_in = [&](const CacheScope& scope) {
    return run(engine, {.prompt = random_tokens(100, 1), .max_tokens = 2, .cache_scope = scope})
        .outcome->cached_prompt_tokens;
  };
  EXPECT_EQ(cached_in({"a"}), 0);
  EXPECT_EQ(cached_in({"b"}), 0);
  EXPECT_EQ(cached_in({"a", false}), 0);
  EXPECT_GE(cached_in({"a"}), 64);
  const size_t held_pages = engine.load().held_pages;
  EXPECT_EQ(cached_in({"c", false}), 0);
  EXPECT_EQ(engine.load().held_pages, held_pages);
  EXPECT_EQ(cached_in({"c"}), 0);
}

TEST_P(EngineOn, ARunningRequestKeepsItsScopeThroughASwap) {
  const Workload workload{.context_tokens = 200, .sequence_count = 2};
  Engine engine(program(workload));
  Request request{.prompt = random_tokens(100, 1), .max_tokens = 50, .cache_scope = {"a"}};
  Reply first;
  submit(engine, request, first);
  while (first.tokens.empty()) engine.step();
  engine.swap(program(workload), Transfer::kReplay);
  request.cache_scope = {};
  EXPECT_EQ(run(engine, request).outcome->cached_prompt_tokens, 0);
}

TEST_P(EngineOn, AWindowKeepsOnlyItsOwnPages) {
  const uint32_t expected = memory() == Memory::kWindow ? 3 * (2 + 2) + 512 / 64 : 0;
  EXPECT_EQ(program({100000})->limits().window_page_count, expected);
}

// Allows only the token after the last one, and fails at `end`.
class Counting : public Constraint {
 public:
  explicit Counting(int32_t end) : end_(end) {}
  void mask(std::span<float> logits) override {
    if (next_ == end_) sdk::fail(sdk::Status::kFailed, "out of numbers");
    for (size_t i = 0; i < logits.size(); ++i) {
      if (static_cast<int32_t>(i) != next_) logits[i] = -INFINITY;
    }
  }
  void accept(int32_t token) override { next_ = token + 1; }

 private:
  int32_t end_;
  int32_t next_ = 0;
};

TEST_P(EngineOn, AConstraintThatFailsEndsItsOwnRequestAlone) {
  Engine engine(program({.context_tokens = 100, .sequence_count = 2}));
  const Request plain{.prompt = random_tokens(9, 1), .max_tokens = 8};
  std::string message;
  Request counting = plain;
  counting.sampling = {.temperature = 2, .top_k = 5};
  counting.constraint = std::make_shared<Counting>(3);
  counting.on_error = [&](const sdk::Error& error) { message = error.what(); };
  Reply replies[2];
  submit(engine, counting, replies[0]);
  submit(engine, plain, replies[1]);
  drain(engine);
  EXPECT_EQ(replies[0].tokens, Tokens({0, 1, 2}));
  EXPECT_EQ(message, "out of numbers");
  EXPECT_EQ(replies[1].tokens, alone(plain).tokens);
}

TEST_P(EngineOn, LogprobsAreThoseOfTheModelAlone) {
  Request request{.prompt = random_tokens(9, 1), .max_tokens = 1, .sampling = {.logit_bias = {{4, 100}}}};
  std::vector<float> logits;
  const auto scoring = program({10});
  Scorer(*scoring, request.prompt.size()).feed(request.prompt, [&](std::span<const float> row) {
    logits.assign(row.begin(), row.end());
  });
  double total = 0;
  for (const float logit : logits) total += std::exp(logit);

  std::vector<float> seen;
  request.top_logprob_count = 2;
  request.on_logprobs = [&](const Logprobs& logprobs) { seen = {logprobs.chosen, logprobs.best[0].logit}; };
  EXPECT_EQ(alone(request).tokens, Tokens({4}));
  EXPECT_NEAR(seen.at(0), logits[4] - std::log(total), 1e-4);
  EXPECT_NEAR(seen.at(1), std::ranges::max(logits) - std::log(total), 1e-4);
}

TEST_P(EngineOn, PromptsAreScoredWholeBesideOtherRepliesWhateverTheCacheHolds) {
  const Request plain{.prompt = random_tokens(150, 1), .max_tokens = 30};
  std::vector<float> expected;
  std::vector<float> row;
  const auto scoring = program({150});
  Scorer(*scoring, plain.prompt.size())
      .feed(std::span(plain.prompt).first(149), [&](std::span<const float> logits) {
        Passes().log_softmax(logits, row, Workers());
        expected.push_back(row[plain.prompt[expected.size() + 1]]);
      });

  Engine engine(program({.context_tokens = 200, .sequence_count = 3, .spare_outputs = 7}));
  const Tokens usual = run(engine, plain).tokens;
  Reply replies[3];
  std::vector<float> seen[2];
  submit(engine, plain, replies[2]);
  for (const uint32_t i : {0, 1}) {
    submit(engine,
           {.prompt = plain.prompt,
            .max_tokens = 30 * i,
            .on_logprobs = [&seen, i](const Logprobs& logprobs) { seen[i].push_back(logprobs.chosen); },
            .scores_prompt = true},
           replies[i]);
  }
  drain(engine);
  EXPECT_EQ(seen[0], expected);
  EXPECT_TRUE(replies[0].outcome && replies[0].tokens.empty());
  ASSERT_EQ(seen[1].size(), 149U + 30);
  EXPECT_EQ(std::vector(seen[1].begin(), seen[1].begin() + 149), expected);
  EXPECT_EQ(replies[1].tokens, usual);
  EXPECT_EQ(replies[2].tokens, usual);
}

TEST(Sampler, PenalisesWhatTheReplyHas) {
  Sampler sampler({.presence_penalty = 0.5F, .frequency_penalty = 1}, 3);
  Tokens drawn;
  for (int i = 0; i < 5; ++i) {
    std::vector<float> logits = {3, 1.2F, 0};
    drawn.push_back(sampler.sample(logits, {}));
  }
  // Token 0 falls from 3 to 1.5, 0.5 and -0.5, and token 1 from 1.2 to -0.3.
  EXPECT_EQ(drawn, Tokens({0, 0, 1, 0, 2}));
}

TEST_P(EngineOn, SaysWhyAReplyEnded) {
  Request request{.prompt = random_tokens(10, 1), .max_tokens = 6};
  const Reply whole = alone(request);
  EXPECT_EQ(whole.outcome->finish, Finish::kMaxTokens);
  const Reply cramped = alone(request, 13);
  EXPECT_EQ(cramped.outcome->finish, Finish::kContextFull);
  EXPECT_EQ(cramped.tokens.size(), 3);
  EXPECT_EQ(test::error_of([&] { alone(request, 10); }),
            "8: the prompt has 10 tokens, which leaves no room for a reply in a context of 10");

  request.stop_tokens = {kVocabulary + 1, whole.tokens[4]};
  const Reply stopped = alone(request);
  EXPECT_EQ(stopped.outcome->finish, Finish::kStopToken);
  EXPECT_EQ(stopped.tokens, Tokens(whole.tokens.begin(), std::ranges::find(whole.tokens, whole.tokens[4])));
}

TEST_P(EngineOn, CancellingFreesTheSequence) {
  Engine engine(program({100}));
  const Request request{.prompt = random_tokens(5, 1), .max_tokens = 20};
  Reply running;
  Reply waiting;
  Reply last;
  const auto running_id = submit(engine, request, running);
  const auto waiting_id = submit(engine, request, waiting);
  submit(engine, request, last);
  engine.step();
  engine.cancel(waiting_id);
  EXPECT_EQ(engine.load().held_pages, 1);
  engine.cancel(running_id);
  EXPECT_EQ(engine.load().held_pages, 0);
  drain(engine);
  EXPECT_EQ(running.outcome->finish, Finish::kCancelled);
  EXPECT_EQ(running.tokens.size(), 1);
  EXPECT_EQ(waiting.outcome->finish, Finish::kCancelled);
  EXPECT_EQ(last.tokens, alone(request).tokens);
}

TEST_P(EngineOn, ASwapCarriesEverySequenceOn) {
  const Workload workload{.context_tokens = 200, .sequence_count = 2};
  const Request requests[] = {{random_tokens(130, 1), 12, {.temperature = 1, .seed = 1}},
                              {random_tokens(60, 2), 12}};
  for (const Transfer transfer : {Transfer::kMove, Transfer::kReplay}) {
    Engine engine(program(workload));
    Reply replies[2];
    for (const int i : {0, 1}) submit(engine, requests[i], replies[i]);
    while (replies[1].tokens.size() < 5) engine.step();
    const size_t cached = 130 + 60 + replies[0].tokens.size() + 5 - 2;
    const SwapReport report = engine.swap(program(workload), transfer);
    EXPECT_EQ(report.moved_tokens, transfer == Transfer::kMove ? cached : 0);
    EXPECT_EQ(report.replayed_tokens, transfer == Transfer::kMove ? 0 : cached);
    drain(engine);
    for (const int i : {0, 1}) EXPECT_EQ(replies[i].tokens, alone(requests[i]).tokens);
  }
}

TEST_P(EngineOn, ASwapThatFailsLeavesTheOldBackendRunning) {
  const Request request{.prompt = random_tokens(130, 1), .max_tokens = 12};
  Engine engine(program({200}));
  Reply reply;
  submit(engine, request, reply);
  while (reply.tokens.empty()) engine.step();
  EXPECT_NE(test::error_of([&] { engine.swap(program({100})); }), "no error");
  drain(engine);
  EXPECT_EQ(reply.tokens, alone(request).tokens);
}

TEST(Engine, AStepHasFailedIfNansEndAllItsRequests) {
  core::GraphBuilder g;
  g.matmul(g.embed(sdk::Tensor::from_floats("table", {2, 1}, std::vector{NAN, 1.F})),
           sdk::Tensor::from_floats("output", {2, 1}, std::vector{1.F, 2.F}));
  Engine engine(compile(test::registry(), std::move(g).finish(), {"reference"},
                        {.context_tokens = 8, .sequence_count = 2}));
  const auto failed_steps_after = [&](const Tokens& prompts, const Sampling& sampling) {
    for (const int32_t token : prompts) {
      engine.submit({.prompt = {token},
                     .max_tokens = 1,
                     .sampling = sampling,
                     .on_token = [](int32_t) { return true; },
                     .on_finish = [](const Outcome&) {},
                     .on_error = [](const sdk::Error&) {}});
    }
    drain(engine);
    return engine.load().failed_steps;
  };
  EXPECT_EQ(failed_steps_after({0}, {}), 1);
  EXPECT_EQ(failed_steps_after({0, 0}, {.repeat_penalty = 2}), 2);
  EXPECT_EQ(failed_steps_after({0, 1}, {}), 0);
  // This penalty makes an infinity, which is the request's own fault.
  EXPECT_EQ(failed_steps_after({1}, {.repeat_penalty = 1e-40F}), 0);
}

}  // namespace
}  // namespace aprhost::engine
