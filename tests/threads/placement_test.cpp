// The CPU backend places each weight for the threads that read it. A stand-in for the pool plays two NUMA
// nodes in turn, and spoils the other node's memory meanwhile.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <numeric>

#include "aprhost/sdk/plugin.hpp"
#include "core/backend.hpp"
#include "core/graph_builder.hpp"
#include "core/open_backend.hpp"
#include "libs/seeded/random.hpp"
#include "tests/support/support.hpp"

namespace aprhost {
namespace {

struct TwoNodes {
  std::vector<std::span<std::byte>> memory[2];
  uint64_t interleaved_bytes = 0;
  bool spoils = false;
  bool swaps_nodes = false;
} two_nodes;

void place_on_two(uint32_t, const aprh_placement* placement) {
  if (placement->period == 0) {
    two_nodes.interleaved_bytes += placement->bytes;
    return;
  }
  const uint64_t index_bytes = placement->bytes / placement->index_count;
  for (uint32_t i = 0; i < placement->index_count; ++i) {
    two_nodes.memory[2 * (placement->first_index + i) / placement->period].emplace_back(
        static_cast<std::byte*>(placement->data) + i * index_bytes, index_bytes);
  }
}

void run_on_two(aprh_team*, const aprh_loop* loop) {
  const uint32_t period = loop->period != 0 ? loop->period : loop->count;
  for (const uint32_t node : {0, 1}) {
    // Doing this twice undoes it.
    const auto spoil = [&] {
      if (!two_nodes.spoils) return;
      for (const std::span<std::byte> far : two_nodes.memory[two_nodes.swaps_nodes ? node : 1 - node]) {
        for (size_t i = 3; i < far.size(); i += 512) far[i] ^= std::byte{0x80};
      }
    };
    spoil();
    for (uint32_t i = 0; i < loop->count; ++i) {
      if (2 * (i % period) / period == node) loop->body(loop->context, i, i + 1, node);
    }
    spoil();
  }
}

constexpr aprh_threads_api kTwoNodePool = {.struct_size = sizeof kTwoNodePool,
                                           .lease = [](uint32_t) { return sdk::wrap<aprh_team>(&two_nodes); },
                                           .run = run_on_two,
                                           .release = [](aprh_team*) {},
                                           .place = place_on_two};
constexpr aprh_host kTwoNodeHost = {sizeof kTwoNodeHost, APRH_ABI_VERSION, [](aprh_str id) {
                                      return sdk::find_table(sdk::view(id), APRH_THREADS_ID, &kTwoNodePool);
                                    }};

TEST(Placement, EachNodeReadsOnlyItsOwnBandOfEveryMatrix) {
  constexpr uint32_t kWidth = 128;
  constexpr uint32_t kRows = 300;  // More than one block.
  seeded::Random random(1);
  core::GraphBuilder g;
  uint64_t matrix_bytes = 0;
  const auto matrix = [&](uint32_t outputs, uint32_t inputs) {
    matrix_bytes += sizeof(float) * outputs * inputs;
    return random.tensor({outputs, inputs}, 0.2F);
  };
  const core::Value x = g.embed(random.tensor({kRows, kWidth}));
  const core::Value q = g.matmul(x, matrix(3 * kWidth, kWidth));
  const core::Value k = g.matmul(x, matrix(kWidth / 2, kWidth));
  const core::Value v = g.matmul(x, matrix(kWidth / 2, kWidth));
  const core::Value h = g.matmul(g.attention(q, k, v, 64, 0.01F), matrix(kWidth, 3 * kWidth));
  const core::Value gate = g.silu(g.matmul(h, matrix(2 * kWidth, kWidth)));
  const core::Value y =
      g.matmul(g.mul(gate, g.matmul(h, matrix(2 * kWidth, kWidth))), matrix(kWidth, 2 * kWidth));
  const auto stack = [&] { return random.tensor({2, kWidth, kWidth}, 0.2F); };
  g.matmul(g.experts(y, g.embed(random.tensor({kRows, 2})), {stack(), stack(), stack(), 1, true}),
           matrix(kWidth, kWidth));
  const sdk::AbiGraph graph(std::move(g).finish());

  // The registry gives the plugin the real host again whenever it loads it.
  const core::OpenBackend cpu(test::registry(), "cpu");
  void* library = ::dlopen(cpu.plugin.library_path.c_str(), RTLD_NOW | RTLD_NOLOAD);
  ASSERT_NE(library, nullptr);
  reinterpret_cast<decltype(&aprh_plugin_entry)>(::dlsym(library, "aprh_plugin_entry"))(&kTwoNodeHost);
  const aprh_limits limits = {.struct_size = sizeof limits,
                              .max_rows = kRows,
                              .max_outputs = 1,
                              .max_sequences = 1,
                              .max_positions = kRows,
                              .page_count = 32,
                              .thread_count = 2};
  aprh_program* compiled = nullptr;
  sdk::call(cpu.api->compile, cpu.handle.get(), graph.get(), &limits, &compiled);
  const std::shared_ptr<aprh_program> program(compiled, cpu.api->destroy);

  for (const auto& memory : two_nodes.memory) {
    uint64_t bytes = 0;
    for (const std::span<std::byte> band : memory) bytes += band.size();
    EXPECT_EQ(bytes, matrix_bytes / 2);
  }
  const uint64_t expert_bytes = sizeof(float) * 3 * 2 * kWidth * kWidth;
  const uint64_t least_cache_bytes = uint64_t{kRows} * kWidth * 2;
  EXPECT_GE(two_nodes.interleaved_bytes, expert_bytes + least_cache_bytes);

  std::vector<uint32_t> pages(limits.page_count);
  std::iota(pages.begin(), pages.end(), 0);
  for (const uint32_t row_count : {1U, 8U, kRows}) {
    std::vector<int32_t> tokens(row_count);
    std::iota(tokens.begin(), tokens.end(), 0);
    const auto logits = [&](bool spoils, bool swaps_nodes) {
      two_nodes.spoils = spoils;
      two_nodes.swaps_nodes = swaps_nodes;
      core::Batch batch;
      batch.add(tokens, 0, {pages}, 1);
      std::vector<float> row(kWidth);
      const aprh_batch rows = batch.to_abi();
      const aprh_output output = {.struct_size = sizeof output, .logits = row.data()};
      sdk::call(cpu.api->step, program.get(), &rows, &output);
      return row;
    };
    const std::vector<float> expected = logits(false, false);
    EXPECT_EQ(logits(true, false), expected) << row_count;
    if (row_count != kRows) {
      EXPECT_NE(logits(true, true), expected) << row_count;
    }
  }
}

}  // namespace
}  // namespace aprhost
