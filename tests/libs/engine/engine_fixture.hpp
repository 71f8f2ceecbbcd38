// A small graph with each kind of cache, and helpers that run requests through it.
#pragma once

#include <gtest/gtest.h>

#include "core/graph_builder.hpp"
#include "libs/engine/compile.hpp"
#include "libs/engine/engine.hpp"
#include "tests/support/support.hpp"

namespace aprhost::engine {

using Tokens = std::vector<int32_t>;

constexpr uint32_t kVocabulary = 50;
constexpr uint32_t kWidth = 32;

// With LongRoPE, so that the sequences of these tests lie on both sides of it, and cross it.
constexpr uint32_t kShortLength = 102;

enum class Memory { kFull, kWindow, kState };
constexpr const char* kMemoryNames[] = {"full", "window", "state"};

// An attention layer, whose every output depends on the whole sequence, and perhaps one with another memory.
inline sdk::Graph make_graph(uint32_t seed, Memory memory, bool has_long_rope) {
  std::mt19937 random(seed);
  const auto matrix = [&](const char* name, uint64_t rows, float gain) {
    std::vector<float> values(rows * kWidth);
    for (float& value : values) value = std::normal_distribution<float>(0, gain)(random);
    return sdk::Tensor::from_floats(name, {rows, kWidth}, values);
  };
  const auto frequencies =
      sdk::Tensor::from_floats("frequencies", {8}, std::vector{1.F, .5F, .2F, .1F, .05F, .02F, .01F, .005F});
  core::GraphBuilder g;
  core::Value x = g.embed(matrix("table", kVocabulary, 1));
  if (memory == Memory::kWindow) {
    x = g.add(x, g.attention(x, g.matmul(x, matrix("near k", kWidth, 0.1F)),
                             g.matmul(x, matrix("near v", kWidth, 1)), 16, 0.25F, 70));
  }
  if (memory == Memory::kState) {
    const core::Value mixed =
        g.convolution(x, sdk::Tensor::from_floats("taps", {kWidth, 4}, matrix("", 4, 1).decode()));
    const core::Value gates = g.matmul(x, matrix("gates", 2, 0.2F));
    const auto rate = sdk::Tensor::from_floats("rate", {2}, std::vector{-0.001F, -0.05F});
    x = g.add(x, g.gated_delta({x, mixed, mixed, gates, gates, rate, rate, 16, 2, 1e-6F}));
  }
  const auto slower =
      sdk::Tensor::from_floats("slower", {8}, std::vector{.7F, .3F, .1F, .03F, .01F, .004F, .001F, .0003F});
  const auto turned = [&](const char* name) {
    const core::Value plain = g.matmul(x, matrix(name, kWidth, 0.3F));
    return has_long_rope ? g.long_rope(plain, frequencies, slower, kShortLength, 16)
                         : g.rope(plain, frequencies, 16);
  };
  const core::Value q = turned("q");
  const core::Value k = turned("k");
  const core::Value v = g.matmul(x, matrix("v", kWidth, 0.5F));
  // A second layer, whose keys and values depend on the frequencies through the first.
  if (has_long_rope) x = g.add(x, g.attention(q, k, v, 16, 0.25F));
  g.matmul(g.add(x, has_long_rope ? g.attention(x, x, x, 16, 0.05F) : g.attention(q, k, v, 16, 0.25F)),
           matrix("output", kVocabulary, 0.2F));
  return std::move(g).finish();
}

inline Tokens random_tokens(size_t count, uint32_t seed) {
  std::mt19937 random(seed);
  Tokens tokens(count);
  for (int32_t& token : tokens) token = random() % kVocabulary;
  return tokens;
}

struct Reply {
  Tokens tokens;
  std::optional<Outcome> outcome;
};

inline Engine::RequestId submit(Engine& engine, Request request, Reply& reply) {
  request.on_token = [&](int32_t token) {
    reply.tokens.push_back(token);
    return true;
  };
  request.on_finish = [&](const Outcome& outcome) { reply.outcome = outcome; };
  return engine.submit(std::move(request));
}

inline void drain(Engine& engine) {
  while (engine.step()) {
  }
}

inline Reply run(Engine& engine, const Request& request) {
  Reply reply;
  submit(engine, request, reply);
  drain(engine);
  return reply;
}

// Knows the reply, and may spoil every fifth guess.
class ScriptedDrafter : public Drafter {
 public:
  explicit ScriptedDrafter(Tokens script, bool spoils = true) : script_(std::move(script)), spoils_(spoils) {}
  void start(std::span<const int32_t>, const CacheScope&) override {}
  void propose(std::span<const int32_t> tokens, size_t most, Tokens& draft) override {
    for (size_t i = tokens.size(); i < tokens.size() + most; ++i)
      draft.push_back((script_.at(i) + (spoils_ && i % 5 == 0)) % kVocabulary);
  }

 private:
  Tokens script_;
  bool spoils_;
};

// Each reading is a second after the last, so a step with a guess takes twice as long as a plain one.
inline Engine::Clock ticking() {
  return [now = std::chrono::steady_clock::time_point()]() mutable { return now += std::chrono::seconds(1); };
}

class EngineOn : public testing::TestWithParam<std::tuple<std::string, Memory>> {
 protected:
  static Memory memory() { return std::get<1>(GetParam()); }

  std::unique_ptr<core::Program> program(const Workload& workload, uint32_t seed = 1) const {
    return compile(test::registry(), make_graph(seed, memory(), has_long_rope_),
                   {.name = std::get<0>(GetParam()), .thread_count = 1, .reproducible = true}, workload);
  }

  Reply alone(const Request& request, uint32_t context = 700) const {
    Engine engine(program({context}));
    return run(engine, request);
  }

  void expect_no_mix_to_change_a_reply() const;

  bool has_long_rope_ = false;
};

inline std::string name_of(const testing::TestParamInfo<EngineOn::ParamType>& test) {
  return sdk::concat(std::get<0>(test.param), '_',
                     kMemoryNames[static_cast<size_t>(std::get<1>(test.param))]);
}

inline void EngineOn::expect_no_mix_to_change_a_reply() const {
  const Workload workload{.context_tokens = 260, .sequence_count = 3, .outputs_per_sequence = 4};
  Engine engine(program(workload), lookup_drafter());
  std::mt19937 random(7);
  std::vector<Request> requests;
  std::vector<Reply> replies(40);
  Tokens text;
  for (Reply& reply : replies) {
    const size_t earlier = random() % (requests.size() + 1);
    if (earlier < requests.size()) {
      text = requests[earlier].prompt;
      text.insert(text.end(), replies[earlier].tokens.begin(), replies[earlier].tokens.end());
    }
    text.resize(std::min<size_t>({text.size(), random() % 400, 220}));
    for (const int32_t token : random_tokens(1 + random() % (text.size() < 100 ? 140 : 30), random()))
      text.push_back(token);
    requests.push_back({text, static_cast<uint32_t>(1 + random() % 30)});
    const Engine::RequestId id = submit(engine, requests.back(), reply);
    for (size_t steps = random() % 16; steps > 0; --steps) engine.step();
    if (random() % 5 == 0) engine.cancel(id, random() % 2 == 0);
    if (random() % 6 == 0)
      engine.swap(program(workload), random() % 3 == 0 ? Transfer::kReplay : Transfer::kMove);
  }
  drain(engine);
  size_t cached_count = 0;
  for (size_t i = 0; i < requests.size(); ++i) {
    Tokens expected = alone(requests[i], workload.context_tokens).tokens;
    if (replies[i].outcome->finish == Finish::kCancelled) expected.resize(replies[i].tokens.size());
    EXPECT_EQ(replies[i].tokens, expected) << "request " << i;
    cached_count += replies[i].outcome->cached_prompt_tokens;
  }
  EXPECT_GT(cached_count, 200);
}

}  // namespace aprhost::engine
