// Pinning and memory policies, as the kernel sees them on this machine.
#include <gmock/gmock.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <iostream>
#include <latch>
#include <thread>

#include "aprhost/sdk/plugin.hpp"
#include "aprhost/sdk/threads.hpp"
#include "core/host.hpp"
#include "core/topology/contention.hpp"
#include "core/topology/team_layout.hpp"

namespace aprhost::core {
namespace {

using testing::Each;

ProcessorSet only(size_t processor) { return ProcessorSet().set(processor); }

void set_mask(ProcessorSet mask) {
  ASSERT_EQ(::sched_setaffinity(0, sizeof mask, reinterpret_cast<cpu_set_t*>(&mask)), 0);
}

// The mask of each thread, from within a loop.
std::vector<ProcessorSet> masks_in(const sdk::Team& team, unsigned count) {
  std::vector<ProcessorSet> masks(count);
  std::atomic<unsigned> arrived = 0;
  team.run(count, {}, [&](size_t, size_t, unsigned thread) {
    masks.at(thread) = allowed_processors();
    for (++arrived; arrived != count;) std::this_thread::yield();
  });
  return masks;
}

// Runs on two of this machine's processors, which hwloc describes as two cores on two nodes.
class Pinning : public testing::Test {
 protected:
  void SetUp() override {
    const ProcessorSet allowed = allowed_processors();
    for (size_t i = 0; i < allowed.size() && ids_.size() < 2; ++i) {
      if (allowed[i]) ids_.push_back(i);
    }
    if (ids_.size() < 2) GTEST_SKIP() << "there is only one processor";
    both_ = only(ids_[0]) | only(ids_[1]);
  }

  // The pool and the machine are made once for a process, so this takes a new one.
  template <class Body>
  void in_new_process(const Body& body) {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    const auto child = [&] {
      ::alarm(120);  // A guard: these tests can fail by waiting for ever.
      const std::string machine =
          sdk::concat("pack:2 [numa] core:1 pu:1(indexes=", ids_[0], ',', ids_[1], ')');
      ::setenv("HWLOC_SYNTHETIC", machine.c_str(), 1);
      ::setenv("HWLOC_THISSYSTEM", "1", 1);
      ::unsetenv("APRHOST_NO_PINNING");
      sdk::connect(host());
      set_mask(both_);
      body();
      const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
      for (int i = 0; i < result.total_part_count(); ++i) std::cerr << result.GetTestPartResult(i);
      ::_exit(result.Failed() ? 1 : 0);
    };
    EXPECT_EXIT(child(), testing::ExitedWithCode(0), "");
  }

  std::vector<size_t> ids_;
  ProcessorSet both_;
};

TEST_F(Pinning, PinsTheHelpersOfAWholeTeamButNeverTheCaller) {
  in_new_process([&] {
    Machine::read_ahead();
    const std::vector<ProcessorSet> masks = masks_in(sdk::Team(2), 2);
    EXPECT_TRUE(masks[0] == both_);
    EXPECT_EQ(masks[1].count(), 1);
    // From the helper's core, the caller has to move.
    move_to(masks[1]);
    EXPECT_TRUE(masks_in(sdk::Team(2), 2) == masks);
    EXPECT_TRUE(allowed_processors() == both_);
  });
}

TEST_F(Pinning, LetsGoOfHelpersWhileTwoTeamsCompute) {
  in_new_process([&] {
    // With more threads than cores, each is bound to a node.
    const std::vector<ProcessorSet> masks = masks_in(sdk::Team(4), 4);
    EXPECT_EQ(masks[1].count(), 1);
    EXPECT_TRUE(masks == (std::vector{both_, masks[1], both_ ^ masks[1], both_ ^ masks[1]}));
    std::latch leased(2);
    std::latch done(2);
    std::jthread other([&] {
      const sdk::Team team(1);
      leased.arrive_and_wait();
      done.arrive_and_wait();
    });
    {
      const sdk::Team team(4);
      leased.arrive_and_wait();
      // Helpers move before their next loop.
      std::atomic<bool> is_free = false;
      while (!is_free) {
        team.run(99, {}, [&](size_t, size_t, unsigned thread) {
          if (thread != 0 && allowed_processors() == both_) is_free = true;
          std::this_thread::yield();
        });
      }
      done.arrive_and_wait();
    }
    other.join();
    while (masks_in(sdk::Team(4), 4) != masks) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  });
}

// Keeps these processors busy, as another program would.
std::jthread rival_on(const ProcessorSet& processors) {
  return std::jthread([processors](const std::stop_token& stop) {
    set_mask(processors);
    while (!stop.stop_requested()) continue;
  });
}

TEST_F(Pinning, FreesAHelperForAsLongAsItsCoreIsContended) {
  in_new_process([&] {
    ::setenv("HWLOC_SYNTHETIC", sdk::concat("core:2 pu:1(indexes=", ids_[0], ',', ids_[1], ')').c_str(), 1);
    const ProcessorSet core = masks_in(sdk::Team(2), 2)[1];
    ASSERT_EQ(core.count(), 1);
    {
      const std::jthread rival = rival_on(core);
      const sdk::Team team(2);  // It does not take the end of a step.
      while (masks_in(team, 2)[1] != both_) continue;
    }
    // So seldom that other tests on these cores cannot pass for a rival.
    while (masks_in(sdk::Team(2), 2)[1] != core) std::this_thread::sleep_for(std::chrono::milliseconds(100));
  });
}

TEST_F(Pinning, KeepsAContendedHelperOnItsNode) {
  in_new_process([&] {
    const sdk::Team team(2);
    const ProcessorSet node = masks_in(team, 2)[1];
    const std::jthread rival = rival_on(node);
    // The helper watches as the pool does, and goes on until the pool must have seen the same.
    ContentionWatch watch;
    for (int findings = 0; findings < 3;) {
      std::atomic<unsigned> arrived = 0;
      team.run(2, {}, [&](size_t, size_t, unsigned thread) {
        if (thread != 0 && watch.finds_contention()) ++findings;
        for (++arrived; arrived != 2;) std::this_thread::yield();
      });
    }
    EXPECT_TRUE(masks_in(team, 2)[1] == node && node != both_);
  });
}

TEST_F(Pinning, CanBeTurnedOff) {
  in_new_process([&] {
    ::setenv("APRHOST_NO_PINNING", "1", 1);
    EXPECT_TRUE(masks_in(sdk::Team(2), 2) == std::vector(2, both_));
  });
}

TEST_F(Pinning, StaysWithinAMaskThatIsSetFromOutside) {
  std::jthread([&] {
    const ProcessorSet first = only(ids_[0]);
    const ProcessorSet second = only(ids_[1]);
    set_mask(both_);
    Pin pin;
    pin.set(&first);
    EXPECT_TRUE(allowed_processors() == first);
    pin.set(nullptr);
    EXPECT_TRUE(allowed_processors() == both_);
    set_mask(second);
    pin.set(&first);
    move_to(first);
    pin.set(nullptr);
    EXPECT_TRUE(allowed_processors() == second);
  }).join();
}

TEST_F(Pinning, GivesPluginsTheHostsDefault) {
  in_new_process([&] {
    ::setenv("HWLOC_SYNTHETIC", sdk::concat("core:1 pu:2(indexes=", ids_[0], ',', ids_[1], ')').c_str(), 1);
    EXPECT_EQ(sdk::available_threads(), 1);
    // A host from before there was such a call.
    aprh_threads_api older = *sdk::thread_pool();
    older.struct_size = offsetof(aprh_threads_api, default_thread_count);
    sdk::set_thread_pool(&older);
    EXPECT_EQ(sdk::available_threads(), sdk::available_processors());
  });
}

// Those of the first and the last page, once a loop's memory is placed.
std::vector<int> policies_after_placing() {
  constexpr size_t kBytes = 1 << 20;
  auto* data =
      static_cast<char*>(::mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  sdk::place_memory(2, {data, kBytes, 16, 0, 16, 0});
  std::vector<int> policies;
  for (char* page : {data, data + kBytes - 1}) {
    *page = 1;
    int policy = MPOL_DEFAULT;
    ::syscall(SYS_get_mempolicy, &policy, nullptr, 0, page, MPOL_F_ADDR);
    policies.push_back(policy);
  }
  ::munmap(data, kBytes);
  return policies;
}

// A container may forbid memory policies, and node 1 may not exist. Placing is harmless then.
TEST_F(Pinning, PrefersANodeUnlessTheUserHasAPolicy) {
  in_new_process([&] {
    const auto set_policy = [](int policy, unsigned long nodes) {
      return ::syscall(SYS_set_mempolicy, policy, &nodes, 64) == 0;
    };
    const auto has_node = [&](int node) {
      return set_policy(MPOL_BIND, 1UL << node) && set_policy(MPOL_DEFAULT, 0);
    };
    const std::vector<int> policies = policies_after_placing();
    EXPECT_EQ(2 - std::ranges::count(policies, MPOL_DEFAULT), int{has_node(0)} + int{has_node(1)});
    EXPECT_THAT(policies, Each(testing::Ne(MPOL_BIND)));
    set_policy(MPOL_INTERLEAVE, 1);
    EXPECT_THAT(policies_after_placing(), Each(MPOL_DEFAULT));
  });
}

}  // namespace
}  // namespace aprhost::core
