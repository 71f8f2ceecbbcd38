// The CPU backend's kernels on one thread. APRHOST_CPU_ISA caps the instruction set, as it does in the
// backend.
#include "plugins/backends/cpu/kernels.hpp"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/tensor_type.hpp"
#include "plugins/backends/cpu/isa.hpp"
#include "plugins/backends/cpu/memory.hpp"

namespace aprhost::cpu {
namespace {

constexpr size_t kDepth = 1536;
constexpr size_t kArenaBytes = 256 << 20;

// More than the caches hold. Any two of its bytes are an ordinary f16 or bf16, and any four a float.
std::byte* arena() {
  static const Memory kMemory = [] {
    Memory memory(kArenaBytes, "the benchmark");
    for (size_t i = 0; i < kArenaBytes / 2; ++i) *memory.at<uint16_t>(i) = 0x3800 + i * 37 % 1024;
    return memory;
  }();
  return kMemory.at();
}

void count_operations(benchmark::State& state, double multiplications) {
  state.counters["op/s"] = {2 * multiplications, benchmark::Counter::kIsIterationInvariantRate};
}

// Weights come from memory, as they do in a step.
void multiply(benchmark::State& state, const MatrixKernels& kernels, const Layout& layout) {
  const size_t rows = state.range(0);
  const size_t depth = state.range(1);
  const size_t blocks = depth / layout.block_values;
  const size_t stride = (divide_up(blocks * kernels.input_block_bytes, kLineBytes) | 1) * kLineBytes;
  const size_t panels = std::clamp<size_t>(8 * kBlockRows / rows, 8, 64);
  const Memory inputs((rows + kSpareRows) * stride, "inputs");
  const Memory out(rows * panels * kPanelRows * sizeof(float), "outputs");
  for (size_t row = 0; row < rows; ++row)
    kernels.prepare(reinterpret_cast<const float*>(arena()), depth, inputs.at(row * stride));

  const size_t panel_bytes = blocks * layout.block_bytes;
  const size_t bytes = panels * panel_bytes;
  size_t turn = 0;
  for ([[maybe_unused]] auto _ : state) {
    kernels.multiply({arena() + turn++ % (kArenaBytes / bytes) * bytes, panel_bytes, panels, blocks,
                      inputs.at(), stride, rows, out.at<float>(), panels * kPanelRows});
  }
  state.SetBytesProcessed(state.iterations() * bytes);
  count_operations(state, rows * panels * kPanelRows * depth);
}

void prepare(benchmark::State& state, const MatrixKernels& kernels, const Layout& layout) {
  const Memory input(kDepth / layout.block_values * kernels.input_block_bytes, "inputs");
  for ([[maybe_unused]] auto _ : state)
    kernels.prepare(reinterpret_cast<const float*>(arena()), kDepth, input.at());
  state.SetItemsProcessed(state.iterations() * kDepth);
}

void pack(benchmark::State& state, const Kernels& kernels, Form form) {
  const Layout& layout = kLayouts[form];
  const size_t row_bytes = sdk::tensor_type(layout.type).bytes(kDepth);
  const size_t bytes = kPanelRows * row_bytes;
  const Memory panel(kDepth / layout.block_values * layout.block_bytes, "a panel");
  size_t turn = 0;
  for ([[maybe_unused]] auto _ : state)
    kernels.pack[form]({arena() + turn++ % (kArenaBytes / bytes) * bytes, row_bytes,
                        kDepth / layout.block_values, bytes, panel.at()});
  state.SetBytesProcessed(state.iterations() * bytes);
}

void attend(benchmark::State& state, void (*kernel)(const Chunk&)) {
  const size_t queries = state.range(0);
  const size_t head_size = state.range(1);
  const size_t stride = head_size + kPanelRows;
  const std::vector<uint32_t> starts(queries, 0);
  const std::vector<uint32_t> ends(queries, kChunkPositions);
  const Memory partials(queries * stride * sizeof(float), "outputs");
  const Memory room(head_size * kRoomBytes, "scratch");
  Chunk chunk = {.queries = reinterpret_cast<const float*>(arena()),
                 .starts = starts.data(),
                 .ends = ends.data(),
                 .query_count = queries,
                 .head_size = head_size,
                 .stride = stride,
                 .partials = partials.at<float>(),
                 .room = room.at()};
  for (size_t page = 0; page < kChunkPages; ++page) {
    chunk.pages[page] = arena() + page * 2 * kPagePositions * head_size * sizeof(uint16_t);
    chunk.next_pages[page] = chunk.pages[page];
  }
  for ([[maybe_unused]] auto _ : state) kernel(chunk);
  count_operations(state, 2 * queries * kChunkPositions * head_size);
}

void advance(benchmark::State& state, const Kernels& kernels) {
  constexpr size_t kKeySize = 128;
  const size_t row_count = state.range(0);
  const Operand x = {reinterpret_cast<const float*>(arena()), kKeySize};
  const std::vector<DeltaGates> gates(row_count, {0.9, 0.5});
  const Memory strip(kKeySize * kStripColumns * sizeof(float), "a state");
  std::vector<float> out(kStripColumns);
  for ([[maybe_unused]] auto _ : state) {
    kernels.advance({strip.at<float>(), strip.at<float>(), kKeySize, kStripColumns, 1, 1e-6, row_count, x, x,
                     x, gates.data(), out.data()});
  }
  count_operations(state, 3 * row_count * kKeySize * kStripColumns);
}

void rows(benchmark::State& state, const Kernels& kernels, bool is_norm) {
  const auto* x = reinterpret_cast<const float*>(arena());
  std::vector<float> out(kDepth);
  const Combination gated = {.x = {x},
                             .activation = Activation::kSilu,
                             .factor = {x},
                             .row_count = 1,
                             .width = kDepth,
                             .out = out.data()};
  for ([[maybe_unused]] auto _ : state)
    is_norm ? kernels.normalize({x, nullptr, kDepth, 1e-5}, x, out.data()) : kernels.combine(gated);
  state.SetItemsProcessed(state.iterations() * kDepth);
}

void register_all(const Kernels& kernels) {
  for (size_t form = 0; form < kFormCount; ++form) {
    const Layout& layout = kLayouts[form];
    const auto name = [&](const char* kernel) { return sdk::concat(kernel, '/', layout.type); };
    benchmark::RegisterBenchmark(name("multiply").c_str(), multiply, kernels.matrix[form], layout)
        ->ArgNames({"rows", "depth"})
        ->ArgsProduct({{1, 4, 8, kBlockRows}, {kDepth, 8960}});
    if (kernels.prompt_matrix[form].multiply != nullptr) {
      benchmark::RegisterBenchmark(name("multiply_prompt").c_str(), multiply, kernels.prompt_matrix[form],
                                   layout)
          ->ArgNames({"rows", "depth"})
          ->ArgsProduct({{32, kPromptBlockRows}, {kDepth, 8960}});
    }
    benchmark::RegisterBenchmark(name("prepare").c_str(), prepare, kernels.matrix[form], layout);
    benchmark::RegisterBenchmark(name("pack").c_str(), pack, kernels, static_cast<Form>(form));
  }
  benchmark::RegisterBenchmark("attend", attend, kernels.attend)
      ->ArgNames({"queries", "head"})
      ->ArgsProduct({{1, 7, 48}, {64, 128}});
  if (kernels.prompt_attend != nullptr) {
    benchmark::RegisterBenchmark("attend_prompt", attend, kernels.prompt_attend)
        ->ArgNames({"queries", "head"})
        ->ArgsProduct({{48, 384}, {64, 128}});
  }
  benchmark::RegisterBenchmark("gated_delta", advance, kernels)->ArgName("rows")->Arg(1)->Arg(kBlockRows);
  benchmark::RegisterBenchmark("rms_norm", rows, kernels, true);
  benchmark::RegisterBenchmark("silu_gate", rows, kernels, false);
}

}  // namespace
}  // namespace aprhost::cpu

int main(int argc, char** argv) try {
  using namespace aprhost::cpu;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  const char* cap = std::getenv("APRHOST_CPU_ISA");
  const Isa& isa = choose_isa(Features::detect(), cap != nullptr ? cap : "");
  benchmark::AddCustomContext("instruction set", std::string(isa.name));
  arena();  // Filled before any clock runs.
  register_all(isa.kernels());
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
