#include "libs/engine/engine.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "core/graph_builder.hpp"
#include "libs/engine/compile.hpp"
#include "libs/engine/score.hpp"
#include "tests/support/support.hpp"

namespace aprhost::engine {
namespace {

using Tokens = std::vector<int32_t>;

constexpr uint32_t kVocabulary = 50;
constexpr uint32_t kWidth = 32;

// With LongRoPE, so that the sequences of these tests lie on both sides of it, and cross it.
constexpr uint32_t kShortLength = 102;

enum class Memory { kFull, kWindow, kState };
constexpr const char* kMemoryNames[] = {"full", "window", "state"};

// An attention layer, whose every output depends on the whole sequence, and perhaps one with another memory.
sdk::Graph make_graph(uint32_t seed, Memory memory, bool has_long_rope) {
  std::mt19937 random(seed);
  const auto matrix = [&](const char* name, uint64_t rows, float gain) {
    std::vector<float> values(rows * kWidth);
    for (float& value : values) value = std::normal_distribution<float>(0, gain)(random);
    return sdk::Tensor::from_floats(name, {rows, kWidth}, values);
  };
  const auto frequencies =
      sdk::Tensor::from_floats("frequencies", {8}, std::vector{1.F, .5F, .2F, .1F, .05F, .02F, .01F, .005F});
  core::GraphBuilder g;
  core::Value x = g.embed(matrix("table", kVocabulary, 1));
  if (memory == Memory::kWindow) {
    x = g.add(x, g.attention(x, g.matmul(x, matrix("near k", kWidth, 0.1F)),
                             g.matmul(x, matrix("near v", kWidth, 1)), 16, 0.25F, 70));
  }
  if (memory == Memory::kState) {
    const core::Value mixed =
        g.convolution(x, sdk::Tensor::from_floats("taps", {kWidth, 4}, matrix("", 4, 1).decode()));
    const core::Value gates = g.matmul(x, matrix("gates", 2, 0.2F));
    const auto rate = sdk::Tensor::from_floats("rate", {2}, std::vector{-0.001F, -0.05F});
    x = g.add(x, g.gated_delta({x, mixed, mixed, gates, gates, rate, rate, 16, 2, 1e-6F}));
  }
  const auto slower =
      sdk::Tensor::from_floats("slower", {8}, std::vector{.7F, .3F, .1F, .03F, .01F, .004F, .001F, .0003F});
  const auto turned = [&](const char* name) {
    const core::Value plain = g.matmul(x, matrix(name, kWidth, 0.3F));
    return has_long_rope ? g.long_rope(plain, frequencies, slower, kShortLength, 16)
                         : g.rope(plain, frequencies, 16);
  };
  const core::Value q = turned("q");
  const core::Value k = turned("k");
  const core::Value v = g.matmul(x, matrix("v", kWidth, 0.5F));
  // A second layer, whose keys and values depend on the frequencies through the first.
  if (has_long_rope) x = g.add(x, g.attention(q, k, v, 16, 0.25F));
  g.matmul(g.add(x, has_long_rope ? g.attention(x, x, x, 16, 0.05F) : g.attention(q, k, v, 16, 0.25F)),
           matrix("output", kVocabulary, 0.2F));
  return std::move(g).finish();
}

Tokens random_tokens(size_t count, uint32_t seed) {
  std::mt19937 random(seed);
  Tokens tokens(count);
  for (int32_t& token : tokens) token = random() % kVocabulary;
  return tokens;
}

struct Reply {
  Tokens tokens;
  std::optional<Outcome> outcome;
};

Engine::RequestId submit(Engine& engine, Request request, Reply& reply) {
  request.on_token = [&](int32_t token) {
    reply.tokens.push_back(token);
    return true;
  };
  request.on_finish = [&](const Outcome& outcome) { reply.outcome = outcome; };
  return engine.submit(std::move(request));
}

void drain(Engine& engine) {
  while (engine.step()) {
  }
}

Reply run(Engine& engine, const Request& request) {
  Reply reply;
  submit(engine, request, reply);
  drain(engine);
  return reply;
}

// Knows the reply, and may spoil every fifth guess.
class ScriptedDrafter : public Drafter {
 public:
  explicit ScriptedDrafter(Tokens script, bool spoils = true) : script_(std::move(script)), spoils_(spoils) {}
  void start(std::span<const int32_t>, const CacheScope&) override {}
  void propose(std::span<const int32_t> tokens, size_t most, Tokens& draft) override {
    for (size_t i = tokens.size(); i < tokens.size() + most; ++i)
      draft.push_back((script_.at(i) + (spoils_ && i % 5 == 0)) % kVocabulary);
  }

 private:
  Tokens script_;
  bool spoils_;
};

// Each reading is a second after the last, so a step with a guess takes twice as long as a plain one.
Engine::Clock ticking() {
  return [now = std::chrono::steady_clock::time_point()]() mutable { return now += std::chrono::seconds(1); };
}

class EngineOn : public testing::TestWithParam<std::tuple<std::string, Memory>> {
 protected:
  static Memory memory() { return std::get<1>(GetParam()); }

  std::unique_ptr<core::Program> program(const Workload& workload, uint32_t seed = 1) const {
    return compile(test::registry(), make_graph(seed, memory(), has_long_rope_),
                   {.name = std::get<0>(GetParam()), .thread_count = 1, .reproducible = true}, workload);
  }

  Reply alone(const Request& request, uint32_t context = 700) const {
    Engine engine(program({context}));
    return run(engine, request);
  }

  void expect_no_mix_to_change_a_reply() const;

  bool has_long_rope_ = false;
};

class LongRopeOn : public EngineOn {
 protected:
  LongRopeOn() { has_long_rope_ = true; }
};

std::string name_of(const testing::TestParamInfo<EngineOn::ParamType>& test) {
  return sdk::concat(std::get<0>(test.param), '_',
                     kMemoryNames[static_cast<size_t>(std::get<1>(test.param))]);
}

INSTANTIATE_TEST_SUITE_P(Backends, EngineOn,
                         testing::Combine(testing::Values("reference", "cpu"),
                                          testing::Values(Memory::kFull, Memory::kWindow, Memory::kState)),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Backends, LongRopeOn,
                         testing::Combine(testing::Values("cpu"),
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

void EngineOn::expect_no_mix_to_change_a_reply() const {
  const Workload workload{.context_tokens = 260, .sequence_count = 3, .outputs_per_sequence = 4};
  Engine engine(program(workload), lookup_drafter());
  std::mt19937 random(7);
  std::vector<Request> requests;
  std::vector<Reply> replies(40);
  Tokens text;
  for (Reply& reply : replies) {
    const size_t earlier = random() % (requests.size() + 1);
    if (earlier < requests.size()) {
      text = requests[earlier].prompt;
      text.insert(text.end(), replies[earlier].tokens.begin(), replies[earlier].tokens.end());
    }
    text.resize(std::min<size_t>({text.size(), random() % 400, 220}));
    for (const int32_t token : random_tokens(1 + random() % (text.size() < 100 ? 140 : 30), random()))
      text.push_back(token);
    requests.push_back({text, static_cast<uint32_t>(1 + random() % 30)});
    const Engine::RequestId id = submit(engine, requests.back(), reply);
    for (size_t steps = random() % 16; steps > 0; --steps) engine.step();
    if (random() % 5 == 0) engine.cancel(id, random() % 2 == 0);
    if (random() % 6 == 0)
      engine.swap(program(workload), random() % 3 == 0 ? Transfer::kReplay : Transfer::kMove);
  }
  drain(engine);
  size_t cached_count = 0;
  for (size_t i = 0; i < requests.size(); ++i) {
    Tokens expected = alone(requests[i], workload.context_tokens).tokens;
    if (replies[i].outcome->finish == Finish::kCancelled) expected.resize(replies[i].tokens.size());
    EXPECT_EQ(replies[i].tokens, expected) << "request " << i;
    cached_count += replies[i].outcome->cached_prompt_tokens;
  }
  EXPECT_GT(cached_count, 200);
}

TEST_P(EngineOn, NoMixOfRequestsCancellationsAndSwapsChangesAReply) { expect_no_mix_to_change_a_reply(); }
TEST_P(LongRopeOn, NoMixOfRequestsCancellationsAndSwapsChangesAReply) { expect_no_mix_to_change_a_reply(); }

TEST_P(LongRopeOn, EachTokenFollowsFromTheWholeTextBeforeIt) {
  Tokens text = random_tokens(kShortLength - 6, 1);
  std::vector<float> seen;
  const Reply reply =
      alone({.prompt = text,
             .max_tokens = 12,
             .on_logprobs = [&](const Logprobs& logprobs) { seen.push_back(logprobs.chosen); },
             .scores_prompt = true});
  ASSERT_EQ(seen.size(), text.size() - 1 + 12);
  const auto scoring = program({.context_tokens = 120, .outputs_per_sequence = 120});
  for (const int32_t token : reply.tokens) {
    std::vector<float> logprobs;
    Scorer(*scoring, text.size()).feed(text, [&](std::span<const float> logits) {
      log_softmax(logits.last(kVocabulary), logprobs);
    });
    EXPECT_EQ(seen[text.size() - 1], logprobs[token]) << "after " << text.size() << " tokens";
    text.push_back(token);
  }
}

TEST_P(LongRopeOn, OnlyPromptsOnTheSameSideShareTheirBeginning) {
  Engine engine(program({.context_tokens = 200, .sequence_count = 2}));
  const auto cached_of = [&](size_t length, uint32_t max_tokens) {
    const Request request{.prompt = random_tokens(length, 1), .max_tokens = max_tokens};
    const Reply reply = run(engine, request);
    EXPECT_EQ(reply.tokens, alone(request).tokens) << length;
    return reply.outcome->cached_prompt_tokens;
  };
  EXPECT_EQ(cached_of(kShortLength, 1), 0);
  EXPECT_EQ(cached_of(kShortLength + 1, 5), 0);
  EXPECT_GE(cached_of(kShortLength + 40, 5), 64);
  const uint32_t before_crossing = cached_of(kShortLength - 2, 9);
  EXPECT_GE(before_crossing, 64);
  EXPECT_LT(before_crossing, kShortLength - 2);
}

TEST_P(LongRopeOn, DraftsStopWhereTheFactorsChange) {
  const Workload wide{.context_tokens = 150, .outputs_per_sequence = kMaxDraftTokens + 1};
  for (uint32_t length = kShortLength - 5; length <= kShortLength + 1; ++length) {
    std::vector<float> seen;
    const Request request{.prompt = random_tokens(length, 1),
                          .max_tokens = 20,
                          .on_logprobs = [&](const Logprobs& logprobs) { seen.push_back(logprobs.chosen); }};
    Tokens script = request.prompt;
    for (const int32_t token : alone(request).tokens) script.push_back(token);
    const std::vector<float> expected = std::exchange(seen, {});

    Engine scripted(program(wide), std::make_unique<ScriptedDrafter>(script, false), ticking());
    EXPECT_GT(run(scripted, request).outcome->accepted_tokens, 5);
    EXPECT_EQ(std::exchange(seen, {}), expected) << length;
    Engine with_model(program(wide), model_drafter(program({170}), kVocabulary), ticking());
    const Outcome outcome = *run(with_model, request).outcome;
    EXPECT_EQ(outcome.accepted_tokens, outcome.drafted_tokens) << length;
    EXPECT_EQ(seen, expected) << length;
  }
}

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
        log_softmax(logits, row);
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

TEST_P(EngineOn, DraftsNeverChangeTheReply) {
  const Workload wide{.context_tokens = 150, .outputs_per_sequence = kMaxDraftTokens + 1};
  for (const Sampling& sampling :
       {Sampling{}, Sampling{.temperature = 0.7F, .repeat_penalty = 1.2F, .seed = 5}}) {
    const Request request{.prompt = random_tokens(50, 1), .max_tokens = 200, .sampling = sampling};
    const Tokens expected = alone(request, 150).tokens;
    Tokens script = request.prompt;
    script.insert(script.end(), expected.begin(), expected.end());

    Engine scripted(program(wide), std::make_unique<ScriptedDrafter>(script), ticking());
    const Reply reply = run(scripted, request);
    EXPECT_EQ(reply.tokens, expected);
    EXPECT_GT(reply.outcome->accepted_tokens, expected.size() * 3 / 4);
    EXPECT_GT(reply.outcome->drafted_tokens, reply.outcome->accepted_tokens);

    Engine looking_up(program(wide), lookup_drafter(), ticking());
    EXPECT_EQ(run(looking_up, request).tokens, expected);
    Engine with_model(program(wide), model_drafter(program({120}, 2), kVocabulary - 5), ticking());
    EXPECT_EQ(run(with_model, request).tokens, expected);
  }
}

TEST_P(EngineOn, WrongGuessesAreTriedOnceInFiftySteps) {
  const Request request{.prompt = random_tokens(10, 1), .max_tokens = 130};
  Tokens script = request.prompt;
  for (const int32_t token : alone(request).tokens) script.push_back(token + 1);
  Engine engine(program({.context_tokens = 150, .outputs_per_sequence = 2}),
                std::make_unique<ScriptedDrafter>(script), ticking());
  const Outcome outcome = *run(engine, request).outcome;
  EXPECT_EQ(outcome.accepted_tokens, 0);
  EXPECT_EQ(outcome.drafted_tokens, 3);
}

TEST_P(EngineOn, AModelDraftsItsOwnGreedyReply) {
  const auto drafter = model_drafter(program({100}), kVocabulary);
  size_t guess_count = 0;
  Tokens text = random_tokens(20, 1);
  drafter->start(text, {});
  for (const int32_t next : random_tokens(40, 2)) {
    Tokens draft;
    drafter->propose(text, 3, draft);
    EXPECT_EQ(draft, alone({.prompt = text, .max_tokens = static_cast<uint32_t>(draft.size())}).tokens);
    guess_count += draft.size();
    text.push_back(next);
  }
  EXPECT_GT(guess_count, 10);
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

TEST_P(EngineOn, ASwapThatFailsHalfwayLeavesTheOldBackendRunning) {
  const Request request{.prompt = random_tokens(130, 1), .max_tokens = 12};
  Engine engine(program({200}));
  Reply reply;
  submit(engine, request, reply);
  while (reply.tokens.empty()) engine.step();
  EXPECT_NE(test::error_of([&] { engine.swap(program({100})); }), "no error");
  drain(engine);
  EXPECT_EQ(reply.tokens, alone(request).tokens);
}

Tokens look_up(const Tokens& text, size_t most) {
  const auto drafter = lookup_drafter();
  drafter->start(std::span(text).first(2), {});
  Tokens draft;
  drafter->propose(text, most, draft);
  return draft;
}

TEST(LookupDrafter, ContinuesTheLongestEarlierMatch) {
  EXPECT_EQ(look_up({1, 2, 3, 4, 5, 9, 3}, 8), Tokens());
  EXPECT_EQ(look_up({1, 2, 3, 4, 5, 9, 2, 3}, 8), Tokens({4, 5, 9}));
  EXPECT_EQ(look_up({1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 2, 3, 4, 30, 1, 2, 3, 4}, 8), Tokens({5, 6, 7, 8, 9}));
  EXPECT_EQ(look_up({1, 2, 3, 4, 5, 6, 1, 2, 3}, 2), Tokens({4, 5}));
  EXPECT_EQ(look_up({1, 2, 1, 2, 1, 2, 1}, 8), Tokens({2, 1, 2, 1, 2, 1}));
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

// The time for 10,000 tokens, where a plain step takes 1 and a step with a draft takes 2.
double simulated_time(size_t tokens_per_draft) {
  DraftBudget budget;
  double time = 0;
  for (size_t tokens = 0; tokens < 10000;) {
    const bool drafts = budget.allows_a_draft();
    drafts ? budget.record_draft(2, tokens_per_draft) : budget.record_plain(1);
    time += drafts ? 2 : 1;
    tokens += drafts ? tokens_per_draft : 1;
  }
  return time;
}

TEST(DraftBudget, BadGuessesCostUnderThreePercentAndGoodOnesGoOn) {
  EXPECT_LT(simulated_time(1), 10300);
  EXPECT_LT(simulated_time(8), 2510);
}

}  // namespace
}  // namespace aprhost::engine
