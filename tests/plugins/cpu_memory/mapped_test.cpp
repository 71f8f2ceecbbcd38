// Weights that stay in their file give the bits of packed ones, with every instruction set.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <utility>

#include "core/graph_builder.hpp"
#include "libs/conform/backend/runner.hpp"
#include "plugins/backends/cpu/isa.hpp"
#include "plugins/backends/cpu/memory.hpp"
#include "tests/support/support.hpp"

namespace aprhost::cpu {
namespace {

using conform::Random;
using conform::Runner;

// The same rows with gaps between them, at an odd address, and right before a page that cannot be read. Only
// those who map them find them.
sdk::Tensor scattered(const sdk::Tensor& tensor, size_t gap_bytes) {
  const size_t page_bytes = ::sysconf(_SC_PAGESIZE);
  const size_t stride = tensor.row_bytes() + gap_bytes;
  const size_t bytes = tensor.row_count() * stride - gap_bytes;
  const Memory memory(round_up(bytes, page_bytes) + page_bytes, "a test");
  std::byte* end = memory.at(round_up(bytes, page_bytes));
  EXPECT_EQ(::mprotect(end, page_bytes, PROT_NONE), 0);
  for (size_t row = 0; row < tensor.row_count(); ++row) tensor.read(row, 1, end - bytes + row * stride);
  return {tensor.name(),
          tensor.type(),
          tensor.shape(),
          {.read = std::bind_front(&sdk::Tensor::read, tensor),
           .owner = std::make_shared<Memory>(memory),
           .locate = [=](uint64_t row, bool) {
             return sdk::MappedRows{end - bytes + row * stride, tensor.row_count() - row, stride};
           }}};
}

class MappedWeightsOn : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (choose_isa(Features::detect(), GetParam()).name != GetParam())
      GTEST_SKIP() << "this processor lacks " << GetParam();
    ::setenv("APRHOST_CPU_ISA", GetParam().c_str(), 1);
  }
  void TearDown() override { ::unsetenv("APRHOST_CPU_ISA"); }

  // Returns the cost with `options`.
  static core::MemoryCost expect_same_bits(const sdk::Graph& graph, const Runner::Options& options) {
    Runner packed(test::registry(), "cpu", graph,
                  {.positions = 64, .threads = 1, .weights = APRH_WEIGHTS_PACKED});
    Runner mapped(test::registry(), "cpu", graph, options);
    for (const uint32_t row_count : {1, 2, 5, 8, 9, 21})
      EXPECT_EQ(conform::has_same_bits(mapped.count_to(row_count), packed.count_to(row_count)).value_or(""),
                "")
          << row_count << " rows";
    return core::memory_cost(test::registry(), "cpu", graph, mapped.program().limits());
  }
};

TEST_P(MappedWeightsOn, EveryTypeHasTheSameBitsInATiedTableWithRaggedEdges) {
  Random random(1);
  for (const char* type : conform::kWeightTypes) {
    SCOPED_TRACE(type);
    const uint32_t block_values = sdk::tensor_type(type).block_values;
    for (const uint32_t depth : {block_values, 1100 / block_values * block_values +
                                                   (256 + random.below(40)) / block_values * block_values}) {
      const uint32_t row_count = depth == block_values ? 48 : 33 + random.below(50);
      const sdk::Tensor table = scattered(random.matrix(type, row_count, depth), random.below(2) * 3);
      core::GraphBuilder g;
      g.matmul(g.embed(table), table);
      const auto cost =
          expect_same_bits(std::move(g).finish(), {.positions = 64, .weights = APRH_WEIGHTS_MAPPED});
      EXPECT_EQ(cost.weight_bytes, 0);
      EXPECT_EQ(cost.mapped_bytes, table.byte_count());
    }
  }
}

// The rows are longer than the distance at which they are prefetched.
TEST_P(MappedWeightsOn, LongRowsOfTheCommonestTypesHaveTheSameBits) {
  constexpr uint32_t kDepth = 11 * 256;
  Random random(4);
  for (const char* type : {"q4_k", "q5_k", "q6_k"}) {
    SCOPED_TRACE(type);
    core::GraphBuilder g;
    g.matmul(g.embed(random.tensor({21, kDepth})), scattered(random.matrix(type, 32, kDepth), 0));
    expect_same_bits(std::move(g).finish(), {.positions = 64, .threads = 1, .weights = APRH_WEIGHTS_MAPPED});
  }
}

TEST_P(MappedWeightsOn, AMatrixThatIsPackedInSeveralStagesHasTheSameBits) {
  Random random(2);
  core::GraphBuilder g;
  g.matmul(g.embed(random.tensor({21, 4200})), random.matrix("f32", 140, 4200));
  EXPECT_EQ(
      expect_same_bits(std::move(g).finish(), {.positions = 64, .threads = 1, .weights = APRH_WEIGHTS_MAPPED})
          .weight_bytes,
      0);
}

TEST_P(MappedWeightsOn, ExpertsHaveTheSameBitsWithAnyRoom) {
  constexpr uint32_t kCount = 6;
  constexpr uint32_t kWidth = 256;
  Random random(3);
  const auto stack = [&](const char* type, uint32_t rows, uint32_t depth) {
    return conform::stacked(random.matrix(type, kCount * rows, depth, 1 / std::sqrt(depth)), kCount);
  };
  const sdk::Tensor gate = scattered(stack("q4_k", 40, kWidth), 1);
  const sdk::Tensor up = conform::lazy(stack("q8_0", 40, kWidth));  // It can only be packed.
  const sdk::Tensor down = scattered(stack("bf16", kWidth, 40), 0);
  core::GraphBuilder g;
  core::Value x = g.embed(random.tensor({21, kWidth}));
  for (int i = 0; i < 4; ++i) x = g.matmul(x, random.matrix("q6_k", kWidth, kWidth, 1 / 16.0F));
  g.experts(x, g.matmul(x, random.tensor({kCount, kWidth})), {gate, up, down, 2, true});
  const sdk::Graph graph = std::move(g).finish();

  uint64_t fewer_bytes = 0;
  for (const uint64_t room : {1, 300'000, 1'000'000}) {
    const auto cost = expect_same_bits(graph, {.positions = 64, .threads = 3, .weight_room = room});
    EXPECT_GT(cost.weight_bytes, std::exchange(fewer_bytes, cost.weight_bytes));
    EXPECT_EQ(cost.mapped_bytes > gate.byte_count() + down.byte_count(), room < 1'000'000);
  }
}

std::vector<std::string> built_sets() {
  std::vector<std::string> names;
  for (const Isa& isa : instruction_sets()) {
    if (isa.kernels != nullptr && std::ranges::count(names, isa.name) == 0) names.emplace_back(isa.name);
  }
  return names;
}

INSTANTIATE_TEST_SUITE_P(Sets, MappedWeightsOn, testing::ValuesIn(built_sets()),
                         [](const auto& set) { return "cpu_" + set.param; });

}  // namespace
}  // namespace aprhost::cpu
