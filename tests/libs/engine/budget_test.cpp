// Sizing the cache from a budget, or from the memory that is there.
#include <gmock/gmock.h>

#include "tests/libs/engine/engine_fixture.hpp"

namespace aprhost::engine {
namespace {

using testing::AllOf;
using testing::HasSubstr;

constexpr uint64_t kMiB = 1 << 20;
constexpr uint64_t kGiB = 1 << 30;

// A model with 4 GiB of weights and 8 MiB a page, like Llama 3.1 8B.
core::MemoryCost cost_with(uint64_t free_bytes) {
  return {
      .weight_bytes = 4 * kGiB, .place_bytes = {8 * kMiB}, .free_bytes = free_bytes, .cache_is_lazy = true};
}

aprh_limits fitted(const core::MemoryCost& cost, const Workload& workload, Memory memory = Memory::kFull) {
  return fit_cache(make_graph(1, memory, false), cost, workload, batch_limits(workload));
}

TEST(Budget, IsHalfOfWhatTheWeightsLeaveButNoMoreThanTheSequencesFill) {
  const Workload wide{.context_tokens = 32768, .sequence_count = 16};
  EXPECT_EQ(fitted(cost_with(24 * kGiB), wide).page_count, 10 * kGiB / (8 * kMiB));
  EXPECT_EQ(fitted(cost_with(24 * kGiB), wide).max_positions, 32768);
  EXPECT_EQ(fitted(cost_with(24 * kGiB), {.context_tokens = 100, .sequence_count = 3}).page_count, 6);
}

TEST(Budget, GrowsToHoldANamedContextAndOtherwiseCutsIt) {
  Workload workload{.context_tokens = 131072, .sequence_count = 16};
  EXPECT_EQ(fitted(cost_with(24 * kGiB), workload).page_count, 2048);
  EXPECT_THAT(test::error_of([&] { fitted(cost_with(14 * kGiB), workload); }),
              AllOf(HasSubstr("131072 tokens"), HasSubstr("16.0 GiB"), HasSubstr("9.0 GiB"),
                    HasSubstr("--cache-size"), HasSubstr("--context")));
  workload.context_may_shrink = true;
  EXPECT_EQ(fitted(cost_with(14 * kGiB), workload).max_positions, 5 * kGiB / (8 * kMiB) * 64);
  EXPECT_EQ(fitted(cost_with(5 * kGiB + kGiB / 2), workload).max_positions, 8192);
  EXPECT_THAT(test::error_of([&] { fitted(cost_with(4 * kGiB + 20 * kMiB), workload); }),
              HasSubstr("not enough memory"));
}

core::MemoryCost gpu_with(uint64_t free_bytes) {
  core::MemoryCost cost = cost_with(free_bytes);
  cost.cache_is_lazy = false;
  cost.working_bytes = 100 * kMiB;
  return cost;
}

TEST(Budget, OnAGpuIsAllThatIsLeftIfTheContextNeedsIt) {
  // 8,192 tokens take 1 GiB.
  const Workload usual{.context_tokens = 131072, .context_may_shrink = true};
  EXPECT_EQ(fitted(gpu_with(5 * kGiB + 100 * kMiB), usual).max_positions, 8192);
  EXPECT_LT(fitted(gpu_with(5 * kGiB + 50 * kMiB), usual).max_positions, 8192);
  // The device may need less than it has stated.
  EXPECT_EQ(fitted(gpu_with(5 * kGiB + 50 * kMiB), {8192}).max_positions, 8192);
  EXPECT_THAT(test::error_of([] { fitted(gpu_with(5 * kGiB - kMiB), {8192}); }), HasSubstr("--context"));
}

TEST(Budget, MustHoldAUsualContextIfAnotherDeviceCanBeTried) {
  const Workload workload{.context_tokens = 131072, .context_may_shrink = true};
  const auto fitted_in = [&](uint64_t free_bytes) {
    return fit_cache(make_graph(1, Memory::kFull, false), gpu_with(free_bytes), workload,
                     batch_limits(workload), false);
  };
  EXPECT_EQ(fitted_in(5 * kGiB).max_positions, 8192);
  EXPECT_THAT(test::error_of([&] { fitted_in(5 * kGiB - kMiB); }), HasSubstr("8192 tokens"));
}

TEST(Budget, OfADraftModelLeavesTheGpuToTheModel) {
  Workload workload{.context_tokens = 131072, .context_may_shrink = true, .is_draft = true};
  EXPECT_EQ(fitted(gpu_with(80 * kGiB), workload).max_positions, 8192);
  workload = {.context_tokens = 16384, .is_draft = true};
  EXPECT_EQ(fitted(gpu_with(80 * kGiB), workload).max_positions, 16384);
  EXPECT_LT(fitted(gpu_with(6 * kGiB), workload).max_positions, 16384);
}

// On a GPU whose steps take a quarter of a MiB for each row, and which refuses more than `most_rows`.
aprh_limits with_rows(uint64_t free_bytes, const Workload& workload, uint32_t preferred_rows = 2048,
                      uint32_t most_rows = UINT32_MAX, Memory memory = Memory::kFull) {
  const sdk::Graph graph = make_graph(1, memory, false);
  const auto sizes_for = [&](uint32_t rows) -> Sizes {
    if (rows > most_rows) sdk::fail(sdk::Status::kBackendUnavailable, "too many rows");
    core::MemoryCost cost = gpu_with(free_bytes);
    if (memory == Memory::kWindow) cost.place_bytes[APRH_CACHE_WINDOW_PAGE] = 8 * kMiB;
    cost.working_bytes = rows * kMiB / 4;
    cost.preferred_rows = preferred_rows;
    aprh_limits limits = batch_limits(workload);
    limits.max_rows = rows;
    return {fit_cache(graph, cost, workload, limits), cost};
  };
  return choose_rows(graph, workload, sizes_for).limits;
}

TEST(Budget, GivesABackendTheRowsThatItPrefersUpToWhatTheSequencesFill) {
  EXPECT_EQ(with_rows(24 * kGiB, {8192}).max_rows, 2048);
  EXPECT_EQ(with_rows(24 * kGiB, {8192}, 0).max_rows, 512);
  EXPECT_EQ(with_rows(24 * kGiB, {8192}, 64).max_rows, 512);
  EXPECT_EQ(with_rows(80 * kGiB, {32768}, UINT32_MAX).max_rows, 8192);
  EXPECT_EQ(with_rows(24 * kGiB, {.context_tokens = 300, .sequence_count = 3}).max_rows, 900);
  EXPECT_EQ(with_rows(24 * kGiB, {.context_tokens = 8192, .is_draft = true}).max_rows, 512);
}

TEST(Budget, GivesFewerRowsIfMemoryIsTightOrTheBackendRefusesThem) {
  // The weights, 8,192 tokens and 512 rows. Each 512 more take 128 MiB.
  constexpr uint64_t kNeeded = 5 * kGiB + 128 * kMiB;
  EXPECT_EQ(with_rows(kNeeded + 1536 * kMiB, {8192}).max_rows, 2048);
  EXPECT_EQ(with_rows(kNeeded + 1535 * kMiB, {8192}).max_rows, 1024);
  EXPECT_EQ(with_rows(kNeeded + 511 * kMiB, {8192}).max_rows, 512);
  EXPECT_EQ(with_rows(24 * kGiB, {8192}, 2048, 1500).max_rows, 1024);
  EXPECT_THAT(test::error_of([] { with_rows(24 * kGiB, {8192}, 2048, 100); }), HasSubstr("too many rows"));
}

TEST(Budget, ThatIsGivenLosesNoContextToTheWindowPagesOfMoreRows) {
  const Workload workload{.context_tokens = 131072, .cache_bytes = kGiB, .context_may_shrink = true};
  const aprh_limits limits = with_rows(24 * kGiB, workload, 2048, UINT32_MAX, Memory::kWindow);
  EXPECT_EQ(limits.max_rows, 512);
  EXPECT_EQ(limits.max_positions,
            with_rows(24 * kGiB, workload, 0, UINT32_MAX, Memory::kWindow).max_positions);
}

TEST(Budget, AfterASwapTakesOnlyAUsualContextOnTrust) {
  const Workload workload{.context_tokens = 20000, .context_may_shrink = true};
  const auto current =
      compile(test::registry(), make_graph(1, Memory::kFull, false), {.name = "cpu"}, workload);
  ASSERT_EQ(current->limits().max_positions, 20000);
  core::MemoryCost cost = gpu_with(5 * kGiB);
  cost.is_estimate = true;
  EXPECT_EQ(refit_cache(*current, cost, workload).max_positions, 8192);
}

TEST(Budget, ThatIsGivenMustHoldANamedContextAndFitTheMemory) {
  Workload workload{.context_tokens = 131072, .sequence_count = 16, .cache_bytes = kGiB};
  EXPECT_THAT(
      test::error_of([&] { fitted(cost_with(24 * kGiB), workload); }),
      AllOf(HasSubstr("16.0 GiB"), HasSubstr("1.0 GiB"), HasSubstr("--cache-size"), HasSubstr("--context")));
  workload.cache_bytes = 256 * kGiB;
  EXPECT_THAT(test::error_of([&] { fitted(cost_with(24 * kGiB), workload); }),
              AllOf(HasSubstr("256.0 GiB"), HasSubstr("20.0 GiB")));
}

TEST(Budget, LeavesWhatAnotherCacheMayStillFill) {
  const core::MemoryCost cost = cost_with(24 * kGiB);
  const Workload workload{.context_tokens = 32768, .sequence_count = 16};
  {
    PromisedMemory other;
    other.set(10 * kGiB);
    EXPECT_EQ(fitted(cost, workload).page_count, 640);
  }
  EXPECT_EQ(fitted(cost, workload).page_count, 1280);
}

TEST(Budget, StaysWithinWhatTheDeviceCanAddress) {
  core::MemoryCost cost = cost_with(80 * kGiB);
  cost.max_places[0] = 300;
  const aprh_limits limits =
      fitted(cost, {.context_tokens = 32768, .sequence_count = 4, .context_may_shrink = true});
  EXPECT_EQ(limits.page_count, 300);
  EXPECT_EQ(limits.max_positions, 300 * 64);
}

TEST(Budget, IsNeverPassedAndAlwaysHoldsOneContext) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 300; ++trial) {
    const auto memory = static_cast<Memory>(trial % 3);
    core::MemoryCost cost = {.place_bytes = {1 + random() % 1000}, .free_bytes = kGiB};
    if (memory != Memory::kFull) cost.place_bytes[trial % 3] = 1 + random() % 5000;
    const Workload workload{.context_tokens = static_cast<uint32_t>(1 + random() % 20000),
                            .sequence_count = static_cast<uint32_t>(1 + random() % 20),
                            .cache_bytes = 11000 + random() % (1000 << trial % 11),
                            .context_may_shrink = true};
    const aprh_limits limits = fitted(cost, workload, memory);
    const size_t pages = (limits.max_positions + 63) / 64;
    const size_t window = std::min<size_t>(pages, 2 + 2 + 512 / 64);
    SCOPED_TRACE(trial);
    EXPECT_LE(cost.cache_bytes(limits), workload.cache_bytes);
    EXPECT_GE(limits.page_count, pages);
    EXPECT_LE(limits.page_count, pages * workload.sequence_count);
    EXPECT_GE(limits.window_page_count, memory == Memory::kWindow ? window : 0);
    EXPECT_GE(limits.state_count, memory == Memory::kState ? 2 : 0);
    const uint32_t whole = (workload.context_tokens + 63) / 64;
    const aprh_limits one{.page_count = whole, .window_page_count = std::min(whole, 12U), .state_count = 2};
    EXPECT_EQ(limits.max_positions == workload.context_tokens, cost.cache_bytes(one) <= workload.cache_bytes);
  }
}

TEST_P(EngineOn, ASwapKeepsTheContextIfTheNewDeviceHoldsIt) {
  Workload workload{.context_tokens = 4096, .sequence_count = 4, .context_may_shrink = true};
  workload.cache_bytes = cache_bytes(*program(workload)) / 2;
  const auto current = program(workload);
  core::MemoryCost cost = current->cost();
  for (uint64_t& bytes : cost.place_bytes) bytes *= 4;
  const aprh_limits roomy = refit_cache(*current, cost, workload);
  EXPECT_EQ(roomy.max_positions, 4096);
  EXPECT_EQ(roomy.page_count, 64);

  cost.is_estimate = false;
  cost.free_bytes = cost.fixed_bytes() + cost.cache_bytes(roomy) * 3 / 4;
  const aprh_limits cramped = refit_cache(*current, cost, workload);
  EXPECT_LT(cramped.max_positions, 4096);
  EXPECT_LE(cost.fixed_bytes() + cost.cache_bytes(cramped), cost.free_bytes);
}

TEST_P(EngineOn, OnlyAChosenBudgetIsFilledWithEndedSequences) {
  for (const Retention retention : {Retention::kRecent, Retention::kAll}) {
    Engine engine(program({.context_tokens = 2000, .sequence_count = 1}), nullptr, ticking(), retention);
    const auto cached_of = [&](uint32_t seed) {
      return run(engine, {.prompt = random_tokens(90, seed), .max_tokens = 1}).outcome->cached_prompt_tokens;
    };
    for (uint32_t seed = 0; seed < 5; ++seed) cached_of(seed);
    // A single sequence has only three state slots.
    EXPECT_EQ(cached_of(0) >= 64, retention == Retention::kAll && memory() != Memory::kState);
  }
}

TEST_P(EngineOn, AHashCollisionSharesNothing) {
  const auto compiled = program({300});
  Cache cache(*compiled);
  Sequence kept{.tokens = random_tokens(128, 1), .scope = {"a"}};
  core::Batch batch;
  cache.add(batch, kept, kept.tokens, 0);
  cache.commit(kept, 128, 128);
  extend_hashes(kept);
  const std::vector<uint64_t> hashes = kept.hashes;
  cache.keep(std::move(kept));
  const auto reused_by = [&](Tokens tokens, const std::string& scope) {
    tokens.push_back(0);
    Sequence sequence{.tokens = tokens, .scope = {scope}, .hashes = hashes};
    cache.reuse(sequence, {});
    return sequence.cached_count;
  };
  EXPECT_EQ(reused_by(random_tokens(128, 2), "a"), 0);
  EXPECT_EQ(reused_by(random_tokens(128, 1), "b"), 0);
  EXPECT_EQ(reused_by(random_tokens(128, 1), "a"), 128);
}

}  // namespace
}  // namespace aprhost::engine
