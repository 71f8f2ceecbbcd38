// Sequences on both sides of the length at which LongRoPE changes its factors.
#include "libs/engine/score.hpp"
#include "tests/libs/engine/engine_fixture.hpp"

namespace aprhost::engine {
namespace {

class LongRopeOn : public EngineOn {
 protected:
  LongRopeOn() { has_long_rope_ = true; }
};

INSTANTIATE_TEST_SUITE_P(Backends, LongRopeOn,
                         testing::Combine(testing::Values("cpu"),
                                          testing::Values(Memory::kFull, Memory::kWindow, Memory::kState)),
                         name_of);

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
      Passes().log_softmax(logits.last(kVocabulary), logprobs, Workers());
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

}  // namespace
}  // namespace aprhost::engine
