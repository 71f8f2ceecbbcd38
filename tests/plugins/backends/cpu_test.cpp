// What only the CPU backend has: the choice of an instruction set.
#include <gmock/gmock.h>

#include <cstdlib>

#include "core/backend.hpp"
#include "core/graph_builder.hpp"
#include "plugins/backends/cpu/isa.hpp"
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
  features.leaf7_1_eax = ~0U;
  EXPECT_EQ(choose_isa(features, "").name, "avxvnni");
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
  EXPECT_THAT(
      test::error_of([&] { const core::Program program(test::registry(), "cpu", graph, {}); }),
      HasSubstr("APRHOST_CPU_ISA: 'avx3' is not one of amx, zen, avx512bf16, avx512, avxvnni, avx2, i8mm, "
                "neon, armv8, scalar"));
  ::unsetenv("APRHOST_CPU_ISA");
}

}  // namespace
}  // namespace aprhost::cpu
