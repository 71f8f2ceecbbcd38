// Requests that together need more than the cache holds.
#include <cmath>
#include <list>

#include "tests/libs/engine/engine_fixture.hpp"

namespace aprhost::engine {
namespace {

constexpr uint32_t kContext = 384;

// Forbids a third of the tokens, by how many it has accepted. So a token that it is told of twice shows.
class Rotating : public Constraint {
 public:
  void mask(std::span<float> logits) override {
    for (size_t i = count_ % 3; i < logits.size(); i += 3) logits[i] = -INFINITY;
  }
  void accept(int32_t) override { ++count_; }

 private:
  size_t count_ = 0;
};

struct Asked {
  Request with_callbacks(std::vector<float>& logprobs) const {
    Request result = request;
    if (is_constrained) result.constraint = std::make_shared<Rotating>();
    if (has_logprobs) result.on_logprobs = [&](const Logprobs& given) { logprobs.push_back(given.chosen); };
    return result;
  }

  Request request;
  bool is_constrained;
  bool has_logprobs;
  Engine::RequestId id;
  Reply reply;
  std::vector<float> seen;
};

Asked random_request(std::mt19937& random) {
  const auto below = [&](uint32_t end) { return static_cast<uint32_t>(random() % end); };
  Tokens prompt = random_tokens(below(3) * 70, below(2));
  for (const int32_t token : random_tokens(1 + below(60), below(3))) prompt.push_back(token);
  const bool scores = below(5) == 0;
  return {.request = {.prompt = prompt,
                      .max_tokens = (scores ? 0 : 1) + below(below(2) == 0 ? 8 : 240),
                      .sampling = {.temperature = 1.F * below(2),
                                   .seed = below(9),
                                   .presence_penalty = 1.F * below(2)},
                      .scores_prompt = scores,
                      .cache_scope = {std::string(below(2), 'a'), below(4) != 0},
                      .client = std::string(below(3), 'c'),
                      .group = below(2)},
          .is_constrained = below(4) == 0,
          .has_logprobs = scores || below(2) == 0};
}

class PreemptionOn : public EngineOn {
 protected:
  // Four sequences, and a budget with this many pages.
  Workload cramped(uint32_t page_count, uint32_t outputs_per_sequence = 1) const {
    const aprh_limits places{.page_count = page_count,
                             .window_page_count = page_count,
                             .state_count = 6 + (outputs_per_sequence > 1 ? kMaxDraftTokens : 0)};
    return {.context_tokens = kContext,
            .sequence_count = 4,
            .outputs_per_sequence = outputs_per_sequence,
            .spare_outputs = 20,
            .cache_bytes = program({1})->cost().cache_bytes(places)};
  }

  void expect_no_mix_to_change_a_reply(uint32_t seed, size_t request_count) const;
};

INSTANTIATE_TEST_SUITE_P(Backends, PreemptionOn,
                         testing::Combine(testing::Values("cpu"),
                                          testing::Values(Memory::kFull, Memory::kWindow, Memory::kState)),
                         name_of);

// Pushes out all that has ended with sequences of one token, then takes those over and cancels them.
void empty_the_cache(Engine& engine) {
  const size_t count = recent_count(engine.program().limits());
  for (size_t i = 0; i < count; ++i)
    run(engine, {.prompt = {0}, .max_tokens = 1, .cache_scope = {std::to_string(i)}});
  for (size_t i = count; i-- > 0;) {
    Reply reply;
    const auto id =
        submit(engine, {.prompt = {0, 0}, .max_tokens = 9, .cache_scope = {std::to_string(i)}}, reply);
    engine.step();
    engine.cancel(id);
  }
}

void PreemptionOn::expect_no_mix_to_change_a_reply(uint32_t seed, size_t request_count) const {
  SCOPED_TRACE(sdk::concat("seed ", seed));
  std::mt19937 random(seed);
  const auto some_program = [&] { return program(cramped(6 + random() % 6, 2)); };
  Engine engine(some_program(), seed % 2 == 0 ? lookup_drafter() : model_drafter(program({200}), kVocabulary),
                ticking());
  std::vector<Asked> all;
  all.reserve(request_count);
  while (all.size() < request_count) {
    Asked& asked = all.emplace_back(random_request(random));
    asked.id = submit(engine, asked.with_callbacks(asked.seen), asked.reply);
    for (size_t steps = random() % 2 == 0 ? random() % 3 : random() % 90; steps > 0; --steps) engine.step();
    if (random() % 4 == 0) engine.cancel(all[random() % all.size()].id, random() % 2 == 0);
    if (random() % 8 == 0)
      engine.swap(some_program(), random() % 3 == 0 ? Transfer::kReplay : Transfer::kMove);
  }
  drain(engine);
  EXPECT_GT(engine.load().preemption_count, 0);
  empty_the_cache(engine);
  EXPECT_EQ(engine.load().held_bytes, 0);

  for (const Asked& asked : all) {
    std::vector<float> logprobs;
    Tokens tokens = alone(asked.with_callbacks(logprobs), kContext).tokens;
    ASSERT_TRUE(asked.reply.outcome);
    if (asked.reply.outcome->finish == Finish::kCancelled) {
      tokens.resize(asked.reply.tokens.size());
      logprobs.resize(asked.seen.size());
    }
    EXPECT_EQ(asked.reply.tokens, tokens) << "request " << asked.id;
    EXPECT_EQ(asked.seen, logprobs) << "request " << asked.id;
    EXPECT_LT(asked.reply.outcome->cached_prompt_tokens, asked.request.prompt.size());
  }
}

TEST_P(PreemptionOn, NoMixOfRequestsAndBudgetsChangesAReplyOrLosesAPlace) {
  // --gtest_random_seed=N tries other mixes.
  for (uint32_t trial = 0; trial < 4; ++trial) {
    has_long_rope_ = trial >= 2;
    expect_no_mix_to_change_a_reply(4 * GTEST_FLAG_GET(random_seed) + trial, 40);
  }
}

TEST_P(PreemptionOn, AScoredPromptThatLosesItsCacheReportsEachTokenOnce) {
  Engine engine(program(cramped(8)));
  Reply replies[3];
  std::vector<float> seen;
  std::vector<size_t> progress;
  Asked scored{.request = {.prompt = random_tokens(300, 1), .max_tokens = 2, .scores_prompt = true},
               .has_logprobs = true};
  Request request = scored.with_callbacks(seen);
  request.on_progress = [&](size_t count) { progress.push_back(count); };
  submit(engine, {.prompt = {1}, .max_tokens = 40}, replies[0]);
  submit(engine, request, replies[1]);
  while (seen.size() < 200) engine.step();
  submit(engine, {.prompt = random_tokens(300, 2), .max_tokens = 1, .client = "other"}, replies[2]);
  drain(engine);
  std::vector<float> expected;
  alone(scored.with_callbacks(expected));
  EXPECT_EQ(engine.load().preemption_count, 1);
  EXPECT_EQ(seen, expected);
  EXPECT_TRUE(std::ranges::is_sorted(progress));
}

TEST_P(PreemptionOn, RepliesThatOutgrowTheCacheDoNotThrash) {
  Engine engine(program(cramped(8)));
  std::vector<Reply> replies(12);
  for (uint32_t i = 0; i < replies.size(); ++i)
    submit(engine, {.prompt = random_tokens(10, i), .max_tokens = 300, .group = i}, replies[i]);
  size_t step_count = 0;
  while (engine.step()) ++step_count;
  for (const Reply& reply : replies) EXPECT_EQ(reply.tokens.size(), 300);
  EXPECT_GT(engine.load().preemption_count, 0);
  EXPECT_LE(engine.load().preemption_count, 2 * replies.size());
  EXPECT_LT(step_count, replies.size() * 300 * 2 / 3);
}

TEST_P(PreemptionOn, SmallRequestsPassALargeOneButCannotStarveIt) {
  Engine engine(program(cramped(6)));
  std::list<Reply> small;
  const auto send_small = [&] {
    submit(engine, {.prompt = {1}, .max_tokens = 10, .client = std::to_string(small.size())},
           small.emplace_back());
  };
  send_small();
  engine.step();
  Reply large;
  submit(engine, {.prompt = random_tokens(kContext - 2, 1), .max_tokens = 2}, large);
  for (int step = 0; step < 200 && !large.outcome; ++step) {
    if (step % 4 == 0) send_small();
    engine.step();
  }
  EXPECT_TRUE(large.outcome);
  EXPECT_GT(std::ranges::count_if(small, [](const Reply& reply) { return reply.outcome.has_value(); }), 1);
}

TEST_P(PreemptionOn, ChoicesOfAPromptThatNearlyFillsTheCacheRunTogether) {
  // Window pages are not counted as shared.
  Engine engine(program(cramped(memory() == Memory::kWindow ? 24 : 8)));
  std::vector<Reply> replies(3);
  for (Reply& reply : replies) submit(engine, {.prompt = random_tokens(340, 1), .max_tokens = 20}, reply);
  while (replies[0].tokens.size() < 10) engine.step();
  EXPECT_GT(engine.load().running_requests, 1);
}

}  // namespace
}  // namespace aprhost::engine
