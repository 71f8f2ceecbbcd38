// Small decoders in the manner of Gemma and of Qwen, whose patterns backends fuse.
#include <cmath>
#include <functional>
#include <map>

#include "libs/conform/backend/cases.hpp"

namespace aprhost::conform {
namespace {

using core::Value;
using sdk::CacheKind;

constexpr uint32_t kVocabulary = 67;
constexpr uint32_t kWidth = 24;
constexpr uint32_t kHeadSize = 8;
constexpr uint32_t kLength = 90;

class Decoder {
 public:
  // A windowed layer, a full one, and one that shares the first one's cache.
  sdk::Graph gemma() && {
    Value x = g_.scale(g_.embed(random_.tensor({kVocabulary, kWidth})), 1.5F);
    const Value inputs = g_.embed(random_.tensor({kVocabulary, 3 * 5}));
    std::vector<std::pair<Value, Value>> caches;
    for (const uint32_t layer : {0, 1, 2}) {
      const sdk::Tensor frequencies = random_.tensor({layer == 1 ? 1 : kHeadSize / 2});
      Value h = norm(x, kWidth);
      const Value q = heads(h, 4, frequencies);
      if (layer < 2) {
        const Value k = heads(h, 2, frequencies);
        caches.emplace_back(k, norm(linear(h, kWidth, 2 * kHeadSize), kHeadSize));
      }
      h = g_.attention(q, caches[layer % 2].first, caches[layer % 2].second, kHeadSize, 1,
                       layer == 1 ? 0 : 20, 2);
      x = g_.add(x, norm(linear(h, 4 * kHeadSize, kWidth), kWidth));
      h = norm(x, kWidth);
      const Value gate = g_.gelu_tanh(linear(h, kWidth, 40));
      x = g_.add(x, norm(linear(g_.mul(gate, linear(h, kWidth, 40)), 40, kWidth), kWidth));
      h = g_.gelu_tanh(linear(x, kWidth, 5));
      x = g_.add(x, norm(linear(g_.mul(h, g_.slice(inputs, 5 * layer, 5)), 5, kWidth), kWidth));
    }
    g_.softcap(linear(norm(x, kWidth), kWidth, kVocabulary), 1);
    return std::move(g_).finish();
  }

  // Gated attention, experts, and perhaps a recurrent layer before them.
  sdk::Graph qwen(bool is_hybrid) && {
    Value x = g_.embed(random_.tensor({kVocabulary, kWidth}));
    if (is_hybrid) x = g_.add(x, delta_net(norm(x, kWidth)));
    const sdk::Tensor frequencies = random_.tensor({2});
    Value h = norm(x, kWidth);
    const Value q = heads(h, 4, frequencies, 1.1F);
    const Value k = heads(h, 1, frequencies, 1.1F);
    const Value mixed = g_.attention(q, k, linear(h, kWidth, kHeadSize), kHeadSize, 1);
    x = g_.add(x, linear(g_.mul(mixed, g_.sigmoid(linear(h, kWidth, 4 * kHeadSize))), 4 * kHeadSize, kWidth));
    const auto stack = [&] { return stacked(random_.tensor({4 * kWidth, kWidth}, 0.5), 4); };
    // The scores are exact, or a rounding could change the choice.
    const Value scores = g_.embed(random_.tensor({kVocabulary, 4}));
    x = g_.add(x, g_.experts(norm(x, kWidth), scores, {stack(), stack(), stack(), 2, true}));
    linear(norm(x, kWidth), kWidth, kVocabulary);
    return std::move(g_).finish();
  }

 private:
  Value norm(Value x, uint32_t size) { return g_.rms_norm(x, random_.tensor({size}), 0.1); }
  Value linear(Value x, uint32_t inputs, uint32_t outputs) {
    return g_.matmul(x, random_.tensor({outputs, inputs}, 2 / std::sqrt(inputs)));
  }
  Value heads(Value x, uint32_t count, const sdk::Tensor& frequencies, float gain = 1) {
    return g_.rope(norm(linear(x, kWidth, count * kHeadSize), kHeadSize), frequencies, kHeadSize, gain);
  }

  Value delta_net(Value x) {
    const Value all = linear(x, kWidth, 30);
    const Value mixed = g_.silu(g_.convolution(all, random_.tensor({30, 4})));
    const Value y = g_.gated_delta({g_.slice(mixed, 0, 5), g_.slice(mixed, 5, 5), g_.slice(mixed, 10, 20),
                                    linear(x, kWidth, 2), linear(x, kWidth, 2),
                                    random_.tensor({2}, Floats{-0.1, -1}), random_.tensor({2}), 5, 1, 0.1});
    const Value normed = norm(y, 10);
    return linear(g_.mul(normed, g_.silu(linear(x, kWidth, 20))), 20, kWidth);
  }

  Random random_{1};
  core::GraphBuilder g_;
};

// In turn, so that a backend may refuse some.
void on_each_family(Trial& t, const std::function<void(const char* name, const sdk::Graph&)>& check) {
  t.attempt([&] { check("gemma", Decoder().gemma()); });
  t.attempt([&] { check("qwen", Decoder().qwen(false)); });
  t.attempt([&] { check("hybrid qwen", Decoder().qwen(true)); });
}

// These graphs do not amplify errors much: the bound is eight roundings of a cache of 16 bits.
Fault is_near(const Trial& t, const Floats& actual, const Floats& expected) {
  return is_within(actual, expected, 8 * (0x1p-11 + t.rounding().product_error) * peak_of(expected));
}

void families_match_reference_and_their_caches_move_both_ways(Trial& t) {
  const std::vector<int32_t> tokens = Random(2).tokens(kLength, kVocabulary);
  const auto move_cache = [](Runner& from, Runner& to, uint32_t length) {
    const sdk::Graph& graph = from.program().graph();
    for (const CacheKind kind : {CacheKind::kPage, CacheKind::kWindowPage}) {
      for (uint32_t page = 0; graph.cache_values(kind) != 0 && page * sdk::kPageTokens < length; ++page) {
        const uint32_t count = std::min(length - page * sdk::kPageTokens, sdk::kPageTokens);
        to.write_page(1, page, count, from.read_page(0, page, count, kind), kind);
      }
    }
    if (graph.cache_values(CacheKind::kState) != 0) to.write_state(1, from.read_state(0));
  };
  on_each_family(t, [&](const char* name, const sdk::Graph& graph) {
    Runner runner = t.runner(graph, {.positions = kLength, .sequences = 2});
    Runner reference = t.reference(graph, {.positions = kLength, .sequences = 2});
    const Runner::Part prompt = {0, 0, std::span(tokens).first(70), 40};
    t.expect(is_near(t, runner.step({prompt}), reference.step({prompt})), name, " on a prompt");
    bool has_moved = false;
    t.attempt([&] {
      move_cache(runner, reference, 70);
      move_cache(reference, runner, 70);
      has_moved = true;
    });
    for (const uint32_t position : {70, 71}) {
      const Runner::Part own = {0, position, {&tokens[position], 1}};
      const Runner::Part moved = {1, position, own.tokens};
      const Floats expected = reference.step({own});
      t.expect(is_near(t, runner.step({own}), expected), name, " on a token");
      if (!has_moved) continue;
      t.expect(is_near(t, runner.step({moved}), expected), name, " with the cache of reference");
      t.expect(is_near(t, reference.step({moved}), expected), name, " on reference with its cache");
    }
  });
}

void families_have_the_same_bits_for_any_chunks_and_threads(Trial& t) {
  const std::vector<int32_t> tokens = Random(3).tokens(kLength, kVocabulary);
  on_each_family(t, [&](const char* name, const sdk::Graph& graph) {
    const Floats whole =
        t.runner(graph, {.positions = kLength, .threads = 1, .reproducible = true}).step({{0, 0, tokens}});
    Runner runner =
        t.runner(graph, {.positions = kLength, .sequences = 2, .threads = 3, .reproducible = true});
    uint32_t position = 0;
    uint32_t other = 0;
    for (const uint32_t count : {19, 1, 2, 41, 1, 1, 25}) {
      const uint32_t outputs = std::min(count, 3U);
      const Floats logits = runner.step(
          {{1, other, {&tokens[other], 2}, 0}, {0, position, {&tokens[position], count}, outputs}});
      position += count;
      other += 2;
      t.expect(has_same_bits(logits, {&whole[(position - outputs) * kVocabulary], logits.size()}), name,
               " up to ", position);
    }
  });
}

void observed_values_match_reference_and_change_no_logit(Trial& t) {
  const std::vector<int32_t> tokens = Random(4).tokens(40, kVocabulary);
  on_each_family(t, [&](const char* name, const sdk::Graph& graph) {
    Runner runner = t.runner(graph, {.positions = 40});
    for (const size_t rows : {1, 40}) {
      const Runner::Part part = {0, 0, std::span(tokens).first(rows)};
      std::map<uint32_t, Floats> expected;
      t.reference(graph).step({part}, [&](uint32_t node, std::span<const float> values) {
        expected[node].assign(values.begin(), values.end());
      });
      size_t seen = 0;
      const Floats logits = runner.step({part}, [&](uint32_t node, std::span<const float> values) {
        t.expect(unless(expected.contains(node), "it came twice"), name, ", ", graph.nodes[node].name);
        t.expect(is_near(t, {values.begin(), values.end()}, expected[node]), name, ", ",
                 graph.nodes[node].name);
        expected.erase(node);
        seen += graph.nodes[node].op == sdk::Op::kAdd ? 1 : 0;
      });
      t.expect(has_same_bits(logits, runner.step({part})), name, " without an observer");
      if (seen == 0) throw Refusal{"it hands out no values of the residual stream"};
    }
  });
}

}  // namespace

std::vector<BackendCase> family_cases() {
  return {
      {"FamiliesMatchReferenceAndTheirCachesMoveBothWays",
       families_match_reference_and_their_caches_move_both_ways},
      {"FamiliesHaveTheSameBitsForAnyChunksAndThreads",
       families_have_the_same_bits_for_any_chunks_and_threads},
      {"ObservedValuesMatchReferenceAndChangeNoLogit", observed_values_match_reference_and_change_no_logit},
  };
}

}  // namespace aprhost::conform
