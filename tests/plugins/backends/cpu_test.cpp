// What only the CPU backend has: the choice of an instruction set, and its threads.
#include <gmock/gmock.h>

#include <cstdlib>
#include <ctime>

#include "core/backend.hpp"
#include "core/graph_builder.hpp"
#include "plugins/backends/cpu/isa.hpp"
#include "plugins/backends/cpu/thread_pool.hpp"
#include "tests/support/support.hpp"

namespace aprhost::cpu {
namespace {

using testing::HasSubstr;

#if defined(__x86_64__)
constexpr Features kHaswell = {.leaf1_ecx = 0x7FFAFBFF, .leaf7_ebx = 0x000027AB, .xcr0 = 0x7};

TEST(IsaChoice, NeedsEveryExtensionThatIsCompiledIn) {
  EXPECT_EQ(choose_isa(kHaswell, "").name, "avx2");
  EXPECT_EQ(choose_isa({}, "").name, "scalar");
  for (const int bit : {12, 27, 28, 29}) {  // FMA, OSXSAVE, AVX, F16C
    Features features = kHaswell;
    features.leaf1_ecx &= ~(1U << bit);
    EXPECT_EQ(choose_isa(features, "").name, "scalar") << bit;
  }
  Features ivy_bridge = kHaswell;
  ivy_bridge.leaf7_ebx = 0x281;
  EXPECT_EQ(choose_isa(ivy_bridge, "avx2").name, "scalar");
}

TEST(IsaChoice, NeedsTheSystemToSaveTheRegisters) {
  Features features = {.leaf1_ecx = ~0U, .leaf7_ebx = ~0U, .leaf7_ecx = ~0U, .leaf7_edx = ~0U, .xcr0 = 0x7};
  EXPECT_EQ(choose_isa(features, "").name, "avx2");
  features.xcr0 = 0x3;
  EXPECT_EQ(choose_isa(features, "").name, "scalar");
}

TEST(IsaChoice, ACapOnlyLowersIt) {
  EXPECT_EQ(choose_isa(kHaswell, "scalar").name, "scalar");
  EXPECT_EQ(choose_isa(kHaswell, "amx").name, "avx2");
  EXPECT_EQ(choose_isa(kHaswell, "neon").name, "scalar");
}

TEST(IsaChoice, AgreesWithTheCompilersDetection) {
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  EXPECT_EQ(choose_isa(Features::detect(), "avx2").name, has_avx2 ? "avx2" : "scalar");
}
#endif

TEST(IsaChoice, AnUnknownCapIsRefused) {
  ::setenv("APRHOST_CPU_ISA", "avx3", 1);
  core::GraphBuilder g;
  g.embed(sdk::Tensor::from_floats("table", {1, 1}, std::vector{1.0F}));
  const sdk::Graph graph = std::move(g).finish();
  EXPECT_THAT(test::error_of([&] { const core::Program program(test::registry(), "cpu", graph, {}); }),
              HasSubstr("APRHOST_CPU_ISA: 'avx3' is not one of amx, avx512, avx2, neon, scalar"));
  ::unsetenv("APRHOST_CPU_ISA");
}

TEST(ThreadPool, CoversEachIndexOnceWithinTheGrain) {
  for (const unsigned thread_count : {1, 2, 13}) {
    ThreadPool pool(thread_count);
    for (size_t loop = 0; loop < 2000; ++loop) {
      const ThreadPool::Grain grain = {1 + loop % 3, 3 + loop % 11};
      std::vector<int> visits(loop * 7 % 101);
      pool.run(visits.size(), grain, [&](size_t begin, size_t end, unsigned thread) {
        for (size_t i = begin; i < end; ++i)
          visits[i] += end - begin <= grain.most && thread < thread_count ? 1 : 2;
      });
      ASSERT_THAT(visits, testing::Each(1)) << "loop " << loop;
    }
  }
}

TEST(ThreadPool, SleepsWhenIdleAndWakesForWork) {
  ThreadPool pool(3);
  // Each call waits for the other two, so it takes all three threads.
  const auto meet = [&] {
    std::atomic<int> arrived = 0;
    pool.run(3, {}, [&](size_t, size_t, unsigned) {
      for (++arrived; arrived < 3;) std::this_thread::yield();
    });
  };
  meet();
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(400));
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 10);
  meet();
}

}  // namespace
}  // namespace aprhost::cpu
