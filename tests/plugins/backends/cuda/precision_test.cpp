// What the cuda backend promises beyond the bounds of the suite.
#include <cstdlib>

#include "tests/plugins/backends/suite.hpp"
#include "tests/support/support.hpp"

namespace aprhost::test {
namespace {

// One f16 for each activation would be off by about 2^-12 of the largest result.
TEST(EmulatedCuda, KeepsMoreBitsThanHalvesHaveInAModelThatAmplifiesErrors) {
  const core::Registry plugins(
      {.usual = {build_directory() + "/plugins"}, .added = {build_directory() + "/tests/cuda-emulation"}});
  constexpr uint32_t kRows = 70;
  Random random(1);
  core::GraphBuilder g;
  const core::Value head = g.embed(random.tensor({kRows, 16}));
  g.attention(head, head, head, 16, 1);
  g.matmul(g.embed(random.tensor({kRows, 640})), random.matrix("f16", 40, 640));
  const sdk::Graph graph = std::move(g).finish();
  ::unsetenv("APRHOST_CUBLAS");
  for (const char* gpu :
       {"capability=75,multiprocessors=1", "capability=90,multiprocessors=1", "multiprocessors=132"}) {
    ::setenv("APRHOST_EMULATED_GPU", gpu, 1);
    for (const uint32_t rows : {11U, kRows}) {
      const Floats expected = conform::Runner(plugins, "reference", graph, {}).count_to(rows);
      EXPECT_TRUE(is_within(conform::Runner(plugins, "cuda", graph, {}).count_to(rows), expected,
                            0x1p-18 * conform::peak_of(expected)))
          << gpu << ", " << rows << " rows";
    }
  }
}

}  // namespace
}  // namespace aprhost::test
