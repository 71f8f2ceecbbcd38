// The host's pool of threads, as a plugin uses it. Under the `thread` preset, ThreadSanitizer also watches.
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <latch>
#include <numeric>
#include <thread>
#include <utility>

#include "aprhost/sdk/plugin.hpp"
#include "aprhost/sdk/threads.hpp"
#include "core/host.hpp"
#include "tests/support/support.hpp"

namespace aprhost {
namespace {

class Pool : public testing::Test {
 protected:
  void SetUp() override {
    sdk::connect(core::host());
    ::alarm(120);  // A guard: these tests fail by waiting for ever.
  }
  void TearDown() override { ::alarm(0); }

  // The pool has this many threads for teams of this size, and divides them evenly between two.
  const unsigned size_ = std::max(4U, (sdk::available_threads() + 1) / 2 * 2);
};

template <class Condition>
void wait_until(const Condition& holds) {
  while (!holds()) std::this_thread::yield();
}

// Returns once `count` threads are in the loop at one time.
void meet(const sdk::Team& team, unsigned count) {
  std::atomic<unsigned> arrived = 0;
  team.run(count, {}, [&](size_t, size_t, unsigned) {
    ++arrived;
    wait_until([&] { return arrived == count; });
  });
}

// The other threads of this process, or those of them that are not asleep.
size_t other_threads(bool only_awake = false) {
  size_t count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string stat;
    getline(std::ifstream(task.path() / "stat"), stat);
    if (task.path().filename() != sdk::concat(::gettid()) &&
        (!only_awake || stat.find(") S ") == std::string::npos))
      ++count;
  }
  return count;
}

// Each loop reads what other threads wrote in the one before, and each thread has a counter of its own.
void expect_sound_loops(unsigned thread_count, size_t lease_count) {
  constexpr size_t kLoops = 10;
  std::vector<uint64_t> values(97);
  std::vector<uint64_t> next(values.size());
  std::vector<size_t> visits(thread_count);
  for (size_t lease = 0; lease < lease_count; ++lease) {
    const sdk::Team team(thread_count);
    for (size_t loop = 0; loop < kLoops; ++loop) {
      const sdk::Grain grain = {1 + loop % 3, 3 + lease % 11};
      team.run(values.size(), grain, [&](size_t begin, size_t end, unsigned thread) {
        if (begin % 32 == 0) std::this_thread::yield();
        visits.at(thread) += end - begin <= grain.most ? end - begin : 0;
        for (size_t i = begin; i < end; ++i) next[i] = values[(i * 31 + loop) % values.size()] + 1;
      });
      values.swap(next);
    }
  }
  EXPECT_THAT(values, testing::Each(lease_count * kLoops));
  EXPECT_EQ(std::accumulate(visits.begin(), visits.end(), size_t{0}), lease_count * kLoops * values.size());
}

TEST_F(Pool, CoversEachIndexOnceWithinTheGrain) {
  for (const unsigned thread_count : {1, 2, 13}) expect_sound_loops(thread_count, 20);
}

TEST_F(Pool, HelpersMoveSafelyBetweenTeamsThatComeAndGo) {
  std::vector<std::jthread> callers;
  for (const unsigned thread_count : {3, 8, 8}) callers.emplace_back(expect_sound_loops, thread_count, 60);
}

TEST_F(Pool, SleepsWhenIdleAndWakesForWork) {
  for (int round = 0; round < 2; ++round) {
    meet(sdk::Team(size_), size_);
    wait_until([] { return other_threads(/*only_awake=*/true) == 0; });
  }
}

TEST_F(Pool, SleepersWakeOneAnotherUntilAllAreAwake) {
  constexpr unsigned kMany = 70;
  for (int round = 0; round < 2; ++round) {
    meet(sdk::Team(kMany), kMany);
    wait_until([] { return other_threads(/*only_awake=*/true) == 0; });
  }
}

TEST_F(Pool, TwoTeamsShareTheThreadsOfOne) {
  meet(sdk::Team(size_), size_);
  const size_t before = other_threads();
  std::latch leased(2);
  std::latch settled(2);
  std::latch done(2);
  const auto call = [&](bool is_first) {
    const sdk::Team team(size_);
    leased.arrive_and_wait();
    // A helper that is on its way out may still take some work.
    if (is_first) wait_until([] { return other_threads(/*only_awake=*/true) == 0; });
    settled.arrive_and_wait();
    meet(team, size_ / 2);
    team.run(200, {}, [&](size_t, size_t, unsigned thread) {
      EXPECT_LT(thread, size_ / 2);
      std::this_thread::yield();
    });
    EXPECT_EQ(other_threads(), before + 1);
    done.arrive_and_wait();
  };
  const std::jthread other(call, false);
  call(true);
}

// As when a model runs while another one's weights are packed.
TEST_F(Pool, ALongLoopHoldsNoOtherTeamUpAndGetsItsHelpersBack) {
  std::atomic<unsigned> inside = 0;
  std::atomic<bool> is_stuck = true;
  std::atomic<bool> is_over = false;
  std::atomic<unsigned> seen_after = 0;
  const std::jthread packer([&] {
    std::vector<uint8_t> was_seen(size_);
    sdk::Team(size_).run(size_t{50'000} * size_, {}, [&](size_t, size_t, unsigned thread) {
      if (is_stuck) ++inside;
      wait_until([&] { return !is_stuck; });
      if (is_over && std::exchange(was_seen[thread], 1) == 0) ++seen_after;
      // The work lasts until all the helpers are back.
      if (seen_after != size_) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    });
  });
  wait_until([&] { return inside == size_; });
  expect_sound_loops(size_, 2);
  {
    const sdk::Team team(size_);
    is_stuck = false;
    meet(team, size_ / 2);
  }
  is_over = true;
  wait_until([&] { return seen_after == size_; });
}

TEST_F(Pool, ParallelForUsesItAndNestsWithoutMoreThreads) {
  meet(sdk::Team(size_), size_);
  const size_t before = other_threads();
  std::vector<size_t> counts(6 * 7);
  sdk::parallel_for(6, size_, [&](uint64_t i) {
    sdk::parallel_for(7, size_, [&](uint64_t j) { counts[i * 7 + j] = other_threads(); });
  });
  EXPECT_THAT(counts, testing::Each(before));
  const auto fail = [](uint64_t) { sdk::fail(sdk::Status::kIoError, "failed"); };
  EXPECT_EQ(test::error_of([&] { sdk::parallel_for(uint64_t{1} << 40, size_, fail); }), "7: failed");
}

TEST_F(Pool, TheChildOfAForkGetsThreadsAndExits) {
  std::atomic<bool> is_over = false;
  const std::jthread busy([&] {
    while (!is_over) expect_sound_loops(size_, 1);
  });
  for (int round = 0; round < 5; ++round) {
    meet(sdk::Team(2), 2);
    const pid_t child = ::fork();
    if (child == 0) {
      ::alarm(60);
      meet(sdk::Team(size_), size_);
      std::exit(0);
    }
    int status = -1;
    ::waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  is_over = true;
}

}  // namespace
}  // namespace aprhost
