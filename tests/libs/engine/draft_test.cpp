// Speculative decoding.
#include "tests/libs/engine/engine_fixture.hpp"

namespace aprhost::engine {
namespace {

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
