// What a backend says that a graph costs, against what the kernel says that the process takes. The memory of
// the emulated GPU and of lavapipe is the process's too.
#include <gmock/gmock.h>
#include <malloc.h>

#include <cstdlib>
#include <numeric>

#include "libs/conform/backend/footprint.hpp"
#include "tests/support/support.hpp"

namespace aprhost {
namespace {

using conform::fill_places;
using conform::graph_with_every_cache;
using conform::resident_bytes;
using sdk::CacheKind;

constexpr int64_t kMebibyte = 1 << 20;

const core::Registry& plugins() {
  const std::string build = test::build_directory();
  static const core::Registry instance(
      {.usual = {build + "/plugins"},
       .added = {build + "/tests/cuda-emulation", build + "/tests/proxies/backend"}});
  return instance;
}

aprh_limits limits_with(uint32_t place_count, uint32_t row_count = 8) {
  return {.max_rows = row_count,
          .max_outputs = row_count,
          .max_sequences = 64,
          .max_positions = 1 << 20,
          .page_count = place_count,
          .thread_count = 2,
          .window_page_count = place_count,
          .state_count = place_count};
}

// The most rows that the limits allow, as one prompt in the first places.
void step_a_full_batch(core::Program& program) {
  const std::vector<int32_t> tokens(program.limits().max_rows, 1);
  std::vector<uint32_t> pages((tokens.size() + sdk::kPageTokens - 1) / sdk::kPageTokens);
  std::iota(pages.begin(), pages.end(), 0);
  const uint32_t slot = 0;
  core::Batch batch;
  batch.add(tokens, 0, {pages, pages, slot, {&slot, 1}}, tokens.size());
  std::vector<aprh_candidate> top(tokens.size());
  program.step(batch, 1, top);
}

// What the process has taken since this was made. Memory that it had freed before is no help to it.
class Growth {
 public:
  explicit Growth(bool with_files = false) : with_files_(with_files) {
    ::malloc_trim(0);
    before_ = resident_bytes(with_files_);
  }
  int64_t bytes() const { return resident_bytes(with_files_) - before_; }

 private:
  bool with_files_;
  int64_t before_;
};

class StatedCost : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    ::setenv("VK_LOADER_DRIVERS_SELECT", "lvp*", 1);
    ::setenv("LP_NUM_THREADS", "1", 1);
    ::setenv("XDG_CACHE_HOME", (test::build_directory() + "/tests/cache").c_str(), 1);
    if (std::ranges::count(plugins().plugins(), GetParam(), &core::PluginManifest::id) == 0)
      GTEST_SKIP() << "this build lacks the backend";
  }
  void TearDown() override {
    ::unsetenv("APRHOST_EMULATED_GPU");
    ::unsetenv("APRHOST_VULKAN_MEMORY_BYTES");
  }

  core::MemoryCost cost_of(const sdk::Graph& graph, const aprh_limits& limits) const {
    return core::memory_cost(plugins(), GetParam(), graph, limits);
  }
  core::Program compile(const sdk::Graph& graph, const aprh_limits& limits) const {
    return {plugins(), GetParam(), graph, limits};
  }
};

TEST_P(StatedCost, BoundsAProgramWithAFullCacheAndIsNotFarAbove) {
  constexpr uint32_t kPlaces = 200;
  for (const float scale : {0.125F, 1.0F}) {
    const sdk::Graph graph = graph_with_every_cache(scale);
    // This one pays for the driver, the shaders and the pool's threads.
    core::Program first = compile(graph, limits_with(1));
    step_a_full_batch(first);
    const aprh_limits limits = limits_with(kPlaces);
    const core::MemoryCost cost = cost_of(graph, limits);
    EXPECT_FALSE(cost.is_estimate);
    const Growth growth(/*with_files=*/GetParam() == "vulkan");  // Lavapipe keeps its memory in a file.
    core::Program program = compile(graph, limits);
    fill_places(program, kPlaces);
    step_a_full_batch(program);
    EXPECT_LE(growth.bytes(), cost.fixed_bytes() + cost.cache_bytes(limits)) << "scale " << scale;
    EXPECT_GE(growth.bytes(), cost.cache_bytes(limits) * 0.9) << "scale " << scale;
  }
}

TEST_P(StatedCost, OfAPageFollowsFromTheTypeOfTheCache) {
  const auto bytes_of_a_value = [&](float scale) {
    const sdk::Graph graph = graph_with_every_cache(scale);
    return static_cast<double>(cost_of(graph, limits_with(0)).bytes_of(CacheKind::kPage)) /
           (graph.cache_values(CacheKind::kPage) * sdk::kPageTokens);
  };
  EXPECT_NEAR(bytes_of_a_value(0.125F), GetParam() == "reference" ? 4.05 : 2.05, 0.051);
  EXPECT_NEAR(bytes_of_a_value(1), 4.05, 0.051);
}

INSTANTIATE_TEST_SUITE_P(Backends, StatedCost, testing::Values("cpu", "reference", "cuda", "vulkan"),
                         [](const auto& backend) { return backend.param; });

using LazyCache = StatedCost;

TEST_P(LazyCache, TakesMemoryOnlyForThePlacesThatWereWritten) {
  const sdk::Graph graph = graph_with_every_cache();
  const aprh_limits limits = limits_with(500'000);
  const core::MemoryCost cost = cost_of(graph, limits);
  ASSERT_TRUE(cost.cache_is_lazy);
  ASSERT_GT(cost.cache_bytes(limits), uint64_t{40} << 30);
  const Growth growth;
  core::Program program = compile(graph, limits);
  EXPECT_LT(growth.bytes(), 2 * kMebibyte);
  fill_places(program, 50);
  step_a_full_batch(program);
  // Each kind may end in a huge page.
  EXPECT_LE(growth.bytes(), cost.cache_bytes(limits_with(50)) + (2 + 3 * 2) * kMebibyte);
}

TEST_P(LazyCache, TheWorkingMemoryBoundsTheLargestBatch) {
  const sdk::Graph graph = graph_with_every_cache();
  aprh_limits limits = limits_with(16, 1024);
  limits.max_positions = 1024;
  const core::MemoryCost cost = cost_of(graph, limits);
  const Growth growth;
  core::Program program = compile(graph, limits);
  step_a_full_batch(program);
  EXPECT_LE(growth.bytes(), cost.fixed_bytes() + cost.cache_bytes(limits));
}

INSTANTIATE_TEST_SUITE_P(Backends, LazyCache, testing::Values("cpu", "reference"),
                         [](const auto& backend) { return backend.param; });

using DeviceMemory = StatedCost;

TEST_P(DeviceMemory, ACacheThatIsSizedToWhatIsFreeFitsAndALargerOneDoesNot) {
  constexpr uint64_t kFreeBytes = 80 * kMebibyte;
  ::setenv("APRHOST_EMULATED_GPU", sdk::concat("memory=", kFreeBytes).c_str(), 1);
  ::setenv("APRHOST_VULKAN_MEMORY_BYTES", sdk::concat(kFreeBytes).c_str(), 1);
  const sdk::Graph graph = graph_with_every_cache();
  const core::MemoryCost cost = cost_of(graph, limits_with(0));
  ASSERT_EQ(cost.free_bytes, kFreeBytes);
  const uint64_t bytes_of_each = cost.cache_bytes(limits_with(1));
  const uint32_t fitting = (kFreeBytes - cost.fixed_bytes()) / bytes_of_each;
  EXPECT_THAT(fitting, testing::AllOf(testing::Gt(100), testing::Lt(1000)));
  EXPECT_EQ(test::error_of([&] { compile(graph, limits_with(fitting)); }), "no error");
  EXPECT_THAT(test::error_of([&] { compile(graph, limits_with(kFreeBytes / bytes_of_each + 1)); }),
              testing::HasSubstr("bytes of device memory"));
}

INSTANTIATE_TEST_SUITE_P(Backends, DeviceMemory, testing::Values("cuda", "vulkan"),
                         [](const auto& backend) { return backend.param; });

TEST(EstimatedCost, BoundsABackendOfVersion1) {
  ::setenv("APRHOST_TEST_INNER", (test::build_directory() + "/plugins/backends/aprhost-reference.so").c_str(),
           1);
  const sdk::Graph graph = graph_with_every_cache();
  const aprh_limits limits = limits_with(200);
  const core::MemoryCost cost = core::memory_cost(plugins(), "proxy", graph, limits);
  EXPECT_TRUE(cost.is_estimate);
  EXPECT_GT(cost.free_bytes, 0);
  const Growth growth;
  core::Program program(plugins(), "proxy", graph, limits);
  fill_places(program, 200);
  EXPECT_LE(growth.bytes(), cost.fixed_bytes() + cost.cache_bytes(limits));
}

}  // namespace
}  // namespace aprhost
