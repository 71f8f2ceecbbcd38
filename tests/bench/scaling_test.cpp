// The arithmetic of the scaling benchmark, on a clock that only the loops' bodies move.
#include <gmock/gmock.h>

#include <random>

#include "aprhost/sdk/team.hpp"
#include "bench/scaling/timed_pool.hpp"
#include "core/thread_pool.hpp"

namespace aprhost::scaling {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FieldsAre;
using Mode = TimedPool::Mode;

class Simulated : public testing::Test {
 protected:
  void SetUp() override { sdk::set_thread_pool(&pool_.table()); }
  void TearDown() override { sdk::set_thread_pool(nullptr); }

  // The critical path of one loop, each of whose indexes takes the given time.
  Nanoseconds path(uint32_t threads, const std::vector<Nanoseconds>& times, sdk::Grain grain = {}) {
    order_.clear();
    const Profile profile = pool_.record(Mode::kSimulated, [&] {
      sdk::Team(threads).run(times.size(), grain, [&](size_t begin, size_t end, unsigned thread) {
        EXPECT_LT(thread, threads);
        EXPECT_LE(end - begin, grain.most);
        for (size_t index = begin; index < end; ++index) {
          now_ += times[index];
          order_.push_back(index);
        }
      });
    });
    return profile.at(1).serial + profile.at(1).shared;
  }

  Nanoseconds now_ = 0;
  std::vector<size_t> order_;
  TimedPool pool_{core::thread_pool(), [this] { return now_; }};
};

TEST_F(Simulated, ALoopThatStaysOnTheCallerCostsOnlyItsWork) {
  EXPECT_EQ(path(1, {500, 700}), 1200);
  EXPECT_EQ(path(64, {500, 700, 900}, {2, 2}), 2100);
}

TEST_F(Simulated, ASharedLoopCostsItsLongestThreadABarrierAndItsLines) {
  // The long thread fetches its seat's line, and then that of the counter.
  EXPECT_EQ(path(2, {50'000, 10'000}), 2000 + 50'000 + 2 * 100);
}

TEST_F(Simulated, ThreadsThatEndTogetherQueueForTheirCounter) {
  EXPECT_EQ(path(8, std::vector<Nanoseconds>(8, 5000)), 2000 + 100 + 5000 + 8 * 100);
}

TEST_F(Simulated, AnIdleThreadTakesWorkFromABusyOne) {
  // The first step does not know the times, and leaves the first thread both of its indexes.
  EXPECT_GT(path(2, {100'000, 30'000, 1000, 1000}), 130'000);
  EXPECT_EQ(path(2, {100'000, 30'000, 1000, 1000}), 2000 + 100'000 + 3 * 100);
}

TEST_F(Simulated, AnInterruptionOfOnePieceIsLeftOutButALastingChangeIsNot) {
  const Nanoseconds usual = path(2, {50'000, 10'000});
  EXPECT_EQ(path(2, {50'000, 90'000}), usual);
  EXPECT_EQ(path(2, {70'000, 10'000}), usual);
  path(2, {70'000, 10'000});
  EXPECT_EQ(path(2, {70'000, 10'000}), usual + 20'000);
}

TEST_F(Simulated, NoShareRunsStraightAfterTheOneBeforeIt) {
  path(4, {1000, 1000, 1000, 1000});
  EXPECT_THAT(order_, ElementsAre(3, 2, 1, 0));
}

TEST_F(Simulated, AThreadsPiecesRunInARow) {
  path(2, std::vector<Nanoseconds>(6, 1000));
  EXPECT_THAT(order_, ElementsAre(3, 4, 5, 0, 1, 2));
}

TEST_F(Simulated, EveryIndexRunsOnceAndThePathIsNoShorterThanAFairShare) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    const uint32_t threads = 1 + random() % 192;
    std::vector<Nanoseconds> times(1 + random() % 600);
    for (Nanoseconds& time : times) time = random() % 50'000;
    const size_t least = 1 + random() % 4;
    pool_.forget_times();
    const Nanoseconds taken = path(threads, times, {least, least * (1 + random() % 4)});
    std::vector<int> runs(times.size());
    for (const size_t index : order_) ++runs[index];
    EXPECT_THAT(runs, Each(1)) << trial;
    EXPECT_GE(taken, std::ranges::max(times)) << trial;
    EXPECT_GE(taken, std::reduce(times.begin(), times.end()) / threads) << trial;
  }
}

TEST_F(Simulated, TimeBetweenLoopsIsSerialAndTimeOutsideALeaseIsTheEngines) {
  const auto step = [&] {
    now_ += 7;
    {
      sdk::Team team(2);
      team.set_label("stage");
      now_ += 30;
      team.run(2, {}, [&](size_t, size_t, unsigned) { now_ += 1000; });
    }
    now_ += 5;
  };
  EXPECT_THAT(pool_.record(Mode::kSimulated, step),
              ElementsAre(FieldsAre("engine", 7, 0), FieldsAre("stage", 30, 2000 + 1000 + 3 * 100),
                          FieldsAre("engine", 5, 0)));
  EXPECT_THAT(pool_.record(Mode::kSkipped, step),
              ElementsAre(FieldsAre("engine", 7, 0), FieldsAre("engine", 35, 0)));
}

TEST(Summary, TakesEachLoopsMedianSoThatNoiseInDifferentLoopsDoesNotAddUp) {
  const std::vector<Profile> steps = {{{"a", 1, 900}, {"a", 2, 20}, {"b", 0, 5}},
                                      {{"a", 1, 10}, {"a", 2, 900}},
                                      {{"a", 1, 10}, {"a", 2, 20}}};
  EXPECT_THAT(summarise(steps, {}), ElementsAre(FieldsAre("a", 3, 33), FieldsAre("b", 0, 0)));
}

TEST(Summary, JoinsTheLayersAndScalesOnlyWhatWasCut) {
  const Profile step = {{"embed", 4, 0},
                        {"blk.0.matmul blk.0.up", 1, 10},
                        {"blk.11.matmul blk.11.up", 1, 20},
                        {"output.matmul table", 0, 100}};
  EXPECT_THAT(summarise({step}, {.layers = 7, .vocabulary = 2}),
              ElementsAre(FieldsAre("embed", 4, 4), FieldsAre("matmul up", 14, 224),
                          FieldsAre("output.matmul table", 0, 200)));
}

}  // namespace
}  // namespace aprhost::scaling
