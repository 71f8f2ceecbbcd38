// The ops with a recurrent state, and its slots.
#include <cmath>
#include <functional>

#include "libs/conform/backend/cases.hpp"

namespace aprhost::conform {
namespace {

constexpr uint32_t kTokens = 30;
constexpr uint32_t kLength = 210;
constexpr Runner::Options kOptions = {.positions = kLength, .sequences = 3, .spare_states = 3};

sdk::Graph convolution_graph(uint32_t width, uint32_t taps, bool has_silu) {
  Random random(taps);
  core::GraphBuilder g;
  const core::Value x = g.embed(random.tensor({kTokens, width}));
  const core::Value y = g.convolution(x, random.tensor({width, taps}));
  if (has_silu) g.silu(y);
  return std::move(g).finish();
}

// The first head forgets slowly, and some tokens clear the others.
sdk::Graph delta_graph(uint32_t key_heads, uint32_t heads, uint32_t key_size, uint32_t value_size) {
  Random random(key_size);
  core::GraphBuilder g;
  const auto table = [&](uint32_t width, float size) {
    return g.embed(random.tensor({kTokens, width}, size));
  };
  Floats rates(heads, -1.5F);
  rates[0] = -0.002F;
  g.gated_delta({table(key_heads * key_size, 0.1F), table(key_heads * key_size, 3),
                 table(heads * value_size, 1), table(heads, 20), table(heads, 4),
                 random.tensor({heads}, rates), random.tensor({heads}), key_size, 0.3F, 1e-3F});
  return std::move(g).finish();
}

// On the convolutions and on the delta rule in turn, so that a backend may refuse either.
void on_each_graph(Trial& t, bool with_large_heads, const std::function<void(const sdk::Graph&)>& check) {
  std::vector<sdk::Graph> graphs = {convolution_graph(70, 4, true), convolution_graph(3, 2, false),
                                    delta_graph(2, 4, 5, 67)};
  if (with_large_heads) graphs.push_back(delta_graph(1, 1, 128, 128));
  for (const sdk::Graph& graph : graphs) t.attempt([&] { check(graph); });
}

// No step makes an earlier error larger. Each adds a few roundings, and a result sums a head's terms.
Fault is_near(const Floats& actual, const Floats& expected, const sdk::Graph& graph) {
  return is_within(actual, expected,
                   (4 * kLength + 8 * graph.nodes.back().head_size) * kFloatError * peak_of(expected));
}

void states_match_reference_over_ragged_batches(Trial& t) {
  const std::vector<int32_t> tokens = Random(1).tokens(kLength, kTokens);
  const auto part = [&](uint32_t sequence, uint32_t position, uint32_t count, uint32_t outputs) {
    return Runner::Part{sequence, position, std::span(tokens).subspan(position + sequence, count), outputs};
  };
  on_each_graph(t, true, [&](const sdk::Graph& graph) {
    Runner runner = t.runner(graph, kOptions);
    Runner reference = t.reference(graph, kOptions);
    const std::string& name = graph.nodes.back().name;
    // A sequence at position 0 starts from zeros, whatever its slot holds.
    // A backend that cannot move its cache still has its results compared.
    t.attempt([&] {
      for (const uint32_t slot : {0, 1, 2})
        runner.write_state(slot, Floats(graph.cache_values(sdk::CacheKind::kState), NAN));
    });
    for (const std::vector<Runner::Part>& parts :
         {std::vector{part(1, 0, 1, 1)},
          {part(0, 0, 2, 2), part(1, 1, 1, 1)},
          {part(1, 2, 62, 0), part(2, 0, 2, 1), part(0, 2, 135, 135)},
          {part(2, 2, 1, 1), part(0, 137, 1, 1), part(1, 64, 1, 1)},
          {part(2, 0, 5, 5)}}) {
      t.expect(is_near(runner.step(parts), reference.step(parts), graph), name, " from ", parts[0].position);
    }
    for (const uint32_t slot : {0, 1, 2})
      t.expect(is_near(runner.read_state(slot), reference.read_state(slot), graph), name, " in slot ", slot);
  });
}

// As a draft is verified: each of its rows leaves a state, and the sequence goes on from any of them.
void states_saved_after_any_row_go_on_with_the_same_bits(Trial& t) {
  constexpr uint32_t kPrompt = 5;
  constexpr uint32_t kEnd = kPrompt + 66;
  const std::vector<int32_t> tokens = Random(2).tokens(kEnd + 3, kTokens);
  const auto rows = [&](uint32_t first, uint32_t end) {
    return std::span(tokens).subspan(first, end - first);
  };
  on_each_graph(t, false, [&](const sdk::Graph& graph) {
    Runner::Options options = kOptions;
    options.reproducible = true;
    const Floats whole = t.runner(graph, options).step({{0, 0, tokens}});
    options.threads = 3;
    Runner runner = t.runner(graph, options);
    const auto expect_rest = [&](uint32_t position, uint32_t slot) {
      const Floats rest = runner.step({{2, position, rows(position, kEnd + 3), 1, slot}});
      t.expect(has_same_bits(rest, std::span(whole).last(rest.size())), graph.nodes.back().name,
               " from slot ", slot);
    };
    runner.step({{0, 0, rows(0, kPrompt), 0}});
    // Two sequences start from one slot, which keeps its state.
    runner.step({{1, kPrompt, rows(kPrompt, kPrompt + 1), 0, 0},
                 {2, kPrompt, rows(kPrompt, kPrompt + 2), 0, 0, {3, 4}}});
    expect_rest(kPrompt + 1, 1);
    expect_rest(kPrompt + 1, 3);
    expect_rest(kPrompt + 2, 4);
    // A row before the last may write to the slot that its sequence starts from.
    const std::vector<uint32_t> ends = {5, 3, 0, 4};
    runner.step({{0, kPrompt, rows(kPrompt, kEnd), 0, 0, ends}});
    for (uint32_t i = 0; i < ends.size(); ++i) expect_rest(kEnd - 3 + i, ends[i]);
  });
}

}  // namespace

std::vector<BackendCase> state_cases() {
  return {
      {"StatesMatchReferenceOverRaggedBatches", states_match_reference_over_ragged_batches},
      {"StatesSavedAfterAnyRowGoOnWithTheSameBits", states_saved_after_any_row_go_on_with_the_same_bits},
  };
}

}  // namespace aprhost::conform
