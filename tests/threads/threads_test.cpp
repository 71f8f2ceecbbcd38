// Every call that the ABI declares thread-safe, from several threads at once. Here the results must agree;
// under the `thread` preset, ThreadSanitizer also watches.
#include <gmock/gmock.h>
#include <sched.h>

#include <cmath>
#include <filesystem>
#include <latch>
#include <list>
#include <numeric>
#include <thread>

#include "aprhost/abi/format.h"
#include "aprhost/sdk/threads.hpp"
#include "aprhost/sdk/tokenizer.hpp"
#include "core/backend.hpp"
#include "core/checker.hpp"
#include "core/graph_builder.hpp"
#include "core/model_file.hpp"
#include "core/stage.hpp"
#include "core/tokenizer.hpp"
#include "tests/support/support.hpp"

namespace aprhost {
namespace {

using sdk::Tensor;

constexpr unsigned kThreads = 4;
constexpr uint32_t kWidth = 256;

// The threads start together, and none has run `body` before, so what is set up on first use is raced for.
template <class Body>
auto agreed(const Body& body) {
  std::vector<decltype(body(0))> results(kThreads);
  std::latch start(kThreads);
  sdk::parallel_for(kThreads, kThreads, [&](uint64_t thread) {
    start.arrive_and_wait();
    results[thread] = body(thread);
  });
  for (const auto& result : results) EXPECT_TRUE(result == results[0]);
  return results[0];
}

Tensor waves(const std::string& name, sdk::Shape shape) {
  std::vector<float> values(std::accumulate(shape.begin(), shape.end(), uint64_t{1}, std::multiplies()));
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = std::sin(static_cast<float>(i * i % 1009 + name[0])) / 8;
  return Tensor::from_floats(name, std::move(shape), values);
}

sdk::Container matrix_model() {
  sdk::Container model{.dialect = "gguf", .tensors = {waves("blk.0.ffn_up.weight", {8, kWidth})}};
  model.metadata.append("general.name", sdk::Value::of_text("name"));
  return model;
}

std::string written(const aprh_format_writer& writer, const sdk::AbiContainer& container) {
  struct Sink {
    const aprh_container* container;
    std::string bytes;
  } sink{container.get()};
  const aprh_format_output output{
      .struct_size = sizeof output,
      .context = &sink,
      .write = [](void* context, aprh_str, uint64_t offset, aprh_str bytes, aprh_error*) -> aprh_status {
        std::string& file = static_cast<Sink*>(context)->bytes;
        file.resize(std::max(file.size(), offset + bytes.size));
        file.replace(offset, bytes.size, sdk::view(bytes));
        return APRH_OK;
      },
      .final_metadata = [](void* context, const aprh_entry** entries, uint64_t* count,
                           aprh_error*) -> aprh_status {
        *entries = static_cast<Sink*>(context)->container->metadata;
        *count = static_cast<Sink*>(context)->container->metadata_count;
        return APRH_OK;
      }};
  sdk::call(writer.write, container.get(), &output);
  return sink.bytes;
}

TEST(Threads, ParallelForPassesOnOneOfSeveralErrors) {
  EXPECT_EQ(agreed([](uint64_t) {
              return test::error_of([] {
                sdk::parallel_for(99, kThreads, [](uint64_t) { sdk::fail(sdk::Status::kIoError, "failed"); });
              });
            }),
            "7: failed");
}

TEST(Threads, TheirNumberFollowsTheAffinity) {
  std::jthread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(::sched_getcpu(), &one);
    ASSERT_EQ(::sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(sdk::available_threads(), 1);
  }).join();
}

TEST(Threads, FormatsAreLoadedWrittenOpenedAndChecked) {
  const test::TemporaryFolder folder;
  const sdk::Container model = matrix_model();
  const sdk::AbiContainer described(model);
  for (const core::PluginManifest* plugin : test::registry().of_kind("format")) {
    const auto load = [&] { return core::Registry::load<aprh_format_api>(*plugin, APRH_FORMAT_ID); };
    const std::string path =
        folder.write(plugin->id, agreed([&](uint64_t) { return written(*load().writer, described); }));
    const auto read = [&](uint64_t) {
      uint32_t checked = 0;
      if (load().check != nullptr) sdk::call(load().check, sdk::to_abi(path), &checked);
      const Tensor tensor = core::ModelFile::open(test::registry(), path).container.tensors.at(0);
      tensor.evict(0, tensor.row_count());
      return tensor.decode();
    };
    EXPECT_EQ(agreed(read), model.tensors[0].decode()) << plugin->id;
  }
}

TEST(Threads, StagesAreAppliedAndRead) {
  for (const auto& stage : {std::pair("cast", "f16"), {"quantize", "q8_0"}, {"quantize", "q4_k"}}) {
    const auto apply = [&] {
      return core::apply_stage(test::registry(), stage.first, matrix_model(), {{"type", stage.second}})
          .container.tensors.at(0);
    };
    const std::vector<float> alone = agreed([&](uint64_t) { return apply().decode(); });
    const Tensor shared = apply();
    EXPECT_EQ(shared.type().name, stage.second);
    EXPECT_EQ(agreed([&](uint64_t) { return shared.decode(); }), alone);
  }
}

TEST(Threads, TokenizersAreOpenedAndShared) {
  const sdk::Step bpe = {"", {{"byte_fallback", "false"}, {"fuse_unk", "false"}, {"ignore_merges", "false"}}};
  for (const sdk::Step& algorithm : std::vector<sdk::Step>{
           {"byte-bpe", bpe.attributes},
           {"sentencepiece-bpe", bpe.attributes},
           {"unigram", {{"byte_fallback", "false"}}},
           {"wordpiece",
            {{"continuing_subword_prefix", ""}, {"max_input_chars_per_word", "9"}, {"unk_id", "0"}}}}) {
    const auto description = std::make_shared<sdk::TokenizerDescription>(sdk::TokenizerDescription{
        .algorithm = algorithm,
        .pieces = {"a", "b", "ab"},
        .flags = std::vector<uint8_t>(3, APRH_TOKEN_LEARNED),
        .scores = {-1, -1, -1},
        .merges = {{0, 1, 2}},
        .steps = {{"normalizer.NFKC"}, {"pre_tokenizer.Whitespace"}, {"decoder.Fuse"}}});
    if (algorithm.name == "byte-bpe") {
      description->steps.push_back(
          {"pre_tokenizer.ByteLevel", {{"add_prefix_space", "false"}, {"use_regex", "true"}}});
    }
    const auto open = [&] {
      return core::Tokenizer(core::Checker(test::registry(), {.algorithm = algorithm.name}).permit(),
                             description);
    };
    EXPECT_THAT(agreed([&](uint64_t) { return open().encode("ab ba"); }), testing::ElementsAre(2, 1, 0));
    const core::Tokenizer shared = open();
    // The last letter is not in the vocabulary, which is warned of once.
    agreed([&](uint64_t) { return shared.decode(shared.encode("ab ba abab c")); });
  }
}

sdk::Graph small_decoder() {
  core::GraphBuilder g;
  const Tensor table = waves("table", {64, kWidth});
  const Tensor matrix = waves("matrix", {kWidth, kWidth});
  const Tensor quantized =
      core::apply_stage(test::registry(), "quantize",
                        {.dialect = "gguf", .tensors = {matrix.renamed("blk.0.ffn_up.weight")}},
                        {{"type", "q8_0"}})
          .container.tensors.at(0);
  const core::Value x = g.embed(table);
  const core::Value h = g.matmul(g.rms_norm(x, waves("scale", {kWidth}), 1e-5F), matrix);
  const core::Value turned = g.rope(h, waves("frequencies", {32}), 64);
  const core::Value mixed = g.add(x, g.attention(turned, turned, h, 64, 0.125F));
  g.matmul(g.mul(g.silu(g.matmul(mixed, quantized)), mixed), table);
  return std::move(g).finish();
}

TEST(Threads, MoreProgramsStartNoMoreThreads) {
  const auto thread_count = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
  };
  const sdk::Graph graph = small_decoder();
  std::list<core::Program> programs;
  std::vector<int64_t> counts;
  for (int i = 0; i < 3; ++i) {
    core::Program& program = programs.emplace_back(test::registry(), "cpu", graph,
                                                   aprh_limits{.max_rows = 1,
                                                               .max_sequences = 1,
                                                               .max_positions = 1,
                                                               .page_count = 1,
                                                               .thread_count = kThreads});
    const std::vector<uint32_t> pages = {0};
    core::Batch batch;
    batch.add(std::vector{1}, 0, {pages}, 0);
    program.step(batch, std::span<float>());
    counts.push_back(thread_count());
  }
  EXPECT_GE(counts[0], kThreads);
  EXPECT_THAT(counts, testing::Each(testing::Le(counts[0])));
}

TEST(Threads, BackendsRunSideBySideWithAnyThreadCount) {
  const sdk::Graph graph = small_decoder();
  for (const char* backend : {"cpu", "reference"}) {
    const std::vector<float> logits = agreed([&](uint64_t thread) {
      EXPECT_THAT(core::list_devices(core::find_backend(test::registry(), backend)), testing::SizeIs(1));
      core::Program program(test::registry(), backend, graph,
                            {.max_rows = 20,
                             .max_outputs = 1,
                             .max_sequences = 1,
                             .max_positions = 22,
                             .page_count = 2,
                             .thread_count = static_cast<uint32_t>(thread + 1)});
      const std::vector<uint32_t> pages = {1, 0};
      std::vector<float> row(program.vocabulary_size());
      uint32_t position = 0;
      for (const uint32_t count : {20, 1, 1}) {
        std::vector<int32_t> tokens(count);
        std::iota(tokens.begin(), tokens.end(), position);
        core::Batch batch;
        batch.add(tokens, position, {pages}, 1);
        program.step(batch, row);
        position += count;
      }
      return row;
    });
    EXPECT_THAT(logits, testing::Contains(testing::Gt(0))) << backend;
  }
}

}  // namespace
}  // namespace aprhost
