// The largest shapes of ordinary models fit the shared memory of every kind of card, on the emulation.
#include <cstdlib>

#include "tests/plugins/backends/suite.hpp"
#include "tests/support/support.hpp"

namespace aprhost::test {
namespace {

class EmulatedCard : public testing::TestWithParam<std::pair<int, int>> {
 protected:
  void SetUp() override {
    const auto [capability, multiprocessors] = GetParam();
    ::unsetenv("APRHOST_CUBLAS");
    ::setenv("APRHOST_EMULATED_GPU",
             sdk::concat("capability=", capability, ",multiprocessors=", multiprocessors).c_str(), 1);
  }

  // The bound is relative to the largest result.
  static void expect_reference(const sdk::Graph& graph, std::initializer_list<uint32_t> row_counts,
                               double bound) {
    static const core::Registry plugins(
        {.usual = {build_directory() + "/plugins"}, .added = {build_directory() + "/tests/cuda-emulation"}});
    conform::Runner reference(plugins, "reference", graph, {});
    conform::Runner cuda(plugins, "cuda", graph, {});
    for (const uint32_t rows : row_counts) {
      const Floats expected = reference.count_to(rows);
      EXPECT_TRUE(is_within(cuda.count_to(rows), expected, bound * conform::peak_of(expected)))
          << rows << " rows";
    }
  }
};

TEST_P(EmulatedCard, MultipliesTheWidestRows) {
  constexpr uint32_t kWidth = 28672;
  constexpr uint32_t kMostRows = 33;
  Random random(1);
  const auto rows = random.tensor({kMostRows, kWidth});
  for (const char* type : {"f32", "bf16", "q4_k"}) {
    SCOPED_TRACE(type);
    core::GraphBuilder g;
    g.matmul(g.embed(rows), random.matrix(type, 16, kWidth));
    // A step of an activation that is rounded to a byte.
    expect_reference(std::move(g).finish(), {1, 2, 4, kMostRows}, 1.0 / 127);
  }
}

TEST_P(EmulatedCard, AttendsWithHeadsOfEveryUsualSize) {
  constexpr uint32_t kMostRows = 70;
  Random random(2);
  for (const uint32_t size : {64, 128, 256, 512, 1024}) {
    SCOPED_TRACE(size);
    core::GraphBuilder g;
    const auto heads = [&](uint32_t count) { return g.embed(random.tensor({kMostRows, count * size})); };
    const core::Value queries = heads(2);
    const core::Value keys = heads(1);
    g.attention(queries, keys, heads(1), size, 1.0F / size);
    // The queries, the keys, the shares and the values are each rounded to f16.
    expect_reference(std::move(g).finish(), {3, kMostRows}, 4 * 0x1p-11);
  }
}

INSTANTIATE_TEST_SUITE_P(Cuda, EmulatedCard,
                         testing::Values(std::pair(75, 14), std::pair(80, 108), std::pair(86, 28),
                                         std::pair(100, 148), std::pair(120, 170)),
                         [](const auto& card) { return sdk::concat("capability_", card.param.first); });

}  // namespace
}  // namespace aprhost::test
