// Dividing the memory between the weights and the cache when it cannot hold both.
#include <gtest/gtest.h>

#include "libs/engine/cache/promised_memory.hpp"
#include "tests/libs/engine/engine_fixture.hpp"

namespace aprhost::engine {
namespace {

// A backend with 4,000 MiB of weights and 8 MiB a page. If it can map them, it copies half of its room.
Sizes sizes_in(uint64_t free_mebibytes, const Workload& workload, uint32_t weights = APRH_WEIGHTS_AUTO,
               bool can_map = true) {
  constexpr uint64_t kWeightBytes = uint64_t{4000} << 20;
  const sdk::Graph graph = make_graph(1, Memory::kFull, false);
  aprh_limits limits = batch_limits(workload);
  limits.weights = weights;
  const Sizes sizes = fit_weights(graph, workload, limits, [&](const aprh_limits& tried) -> core::MemoryCost {
    uint64_t copied = kWeightBytes;
    if (can_map && tried.weight_room != 0) copied = tried.weight_room / 2;
    if (can_map && tried.weights == APRH_WEIGHTS_MAPPED) copied = 0;
    return {.weight_bytes = copied,
            .mapped_bytes = kWeightBytes - copied,
            .working_bytes = 100 << 20,
            .place_bytes = {8 << 20},
            .free_bytes = free_mebibytes << 20,
            .cache_is_lazy = true};
  });
  return {fit_cache(graph, sizes.cost, workload, sizes.limits), sizes.cost};
}

constexpr Workload kLongChat = {.context_tokens = 131072, .context_may_shrink = true};

TEST(WeightRoom, IsLimitedOnlyIfTheLeastCacheWouldNotFitBesideTheCopies) {
  EXPECT_EQ(sizes_in(4300, kLongChat).limits.weight_room, 0);
  EXPECT_NE(sizes_in(4200, kLongChat).limits.weight_room, 0);
  EXPECT_NE(sizes_in(4300, {.context_tokens = 8192}).limits.weight_room, 0);
  EXPECT_NE(sizes_in(4300, {.context_tokens = 8192, .cache_bytes = 1 << 30, .context_may_shrink = true})
                .limits.weight_room,
            0);
  EXPECT_NE(sizes_in(4300, {.context_tokens = 1024, .sequence_count = 4, .fills_every_context = true})
                .limits.weight_room,
            0);
  EXPECT_EQ(sizes_in(2000, kLongChat, APRH_WEIGHTS_PACKED).limits.weight_room, 0);
  EXPECT_EQ(sizes_in(2000, kLongChat, APRH_WEIGHTS_AUTO, false).limits.weight_room, 0);
}

TEST(WeightRoom, IsNotTakenByTheCache) {
  for (uint64_t free = 800; free <= 4200; free += 170) {
    for (const uint32_t weights : {APRH_WEIGHTS_AUTO, APRH_WEIGHTS_MAPPED}) {
      const auto [limits, cost] = sizes_in(free, kLongChat, weights);
      EXPECT_GE(limits.max_positions, 1024) << free;
      EXPECT_GE(limits.weight_room, cost.free_bytes / 2) << free;
      EXPECT_LE(limits.weight_room + cost.working_bytes + cost.cache_bytes(limits), cost.free_bytes) << free;
    }
  }
}

TEST(WeightRoom, GivesWayToANamedContext) {
  EXPECT_EQ(sizes_in(1400, {.context_tokens = 8192}).limits.max_positions, 8192);
  EXPECT_NE(test::error_of([] { sizes_in(1200, {.context_tokens = 8192}); }).find("lower --context"),
            std::string::npos);
}

TEST(WeightRoom, IsNotLimitedForANamedCacheThatJustFits) {
  constexpr Workload kNamed = {.context_tokens = 131072, .cache_bytes = 1 << 30, .context_may_shrink = true};
  EXPECT_EQ(sizes_in(4100 + 1024, kNamed).limits.weight_room, 0);
  EXPECT_NE(sizes_in(4100 + 1023, kNamed).limits.weight_room, 0);
}

TEST(WeightRoom, LeavesWhatAnotherCacheMayStillFill) {
  const Sizes alone = sizes_in(3000, kLongChat);
  PromisedMemory draft;
  draft.set(300 << 20);
  const Sizes beside = sizes_in(3000, kLongChat);
  EXPECT_EQ(alone.limits.weight_room - beside.limits.weight_room, 300 << 20);
  EXPECT_EQ(beside.limits.max_positions, alone.limits.max_positions);
}

// Its copies leave only 32 MiB of their room, many threads need room to pack, and other programs are growing.
TEST(WeightRoom, HoldsANamedContextBesideABackendThatFillsIt) {
  const sdk::Graph graph = make_graph(1, Memory::kFull, false);
  for (const Workload& workload :
       {Workload{.context_tokens = 8192}, Workload{.context_tokens = 8192, .cache_bytes = 1 << 30}}) {
    uint64_t free_bytes = 1800 << 20;
    const Sizes sizes = fit_weights(graph, workload, batch_limits(workload), [&](const aprh_limits& tried) {
      const bool maps = tried.weight_room != 0;
      const uint64_t copied = maps ? tried.weight_room - (32 << 20) : uint64_t{4000} << 20;
      return core::MemoryCost{.weight_bytes = copied,
                              .mapped_bytes = (uint64_t{4000} << 20) - copied,
                              .working_bytes = (maps ? 160U : 100U) << 20,
                              .place_bytes = {8 << 20},
                              .free_bytes = free_bytes -= 20 << 20,
                              .cache_is_lazy = true};
    });
    EXPECT_EQ(fit_cache(graph, sizes.cost, workload, sizes.limits).max_positions, 8192);
    EXPECT_EQ(sizes.cost.page_cache_bytes, 32 << 20);
  }
}

TEST(WeightRoom, LeavesTheUsualBudgetWhereMappedWeightsFit) {
  EXPECT_EQ(sizes_in(24000, kLongChat, APRH_WEIGHTS_MAPPED).limits.page_count,
            sizes_in(24000, kLongChat).limits.page_count);
}

}  // namespace
}  // namespace aprhost::engine
