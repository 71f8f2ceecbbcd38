// The ops with a recurrent state, and its slots.
#include <algorithm>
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

struct LayerSizes {
  uint32_t key_heads, heads, key_size, value_size;
  uint32_t taps = 4;
};

// As in Qwen3.5: a convolution, the delta rule on its slices, a norm of each head, and a gate.
sdk::Graph layer_graph(LayerSizes sizes) {
  Random random(sizes.key_size);
  core::GraphBuilder g;
  const auto table = [&](uint32_t width, float size) {
    return g.embed(random.tensor({kTokens, width}, size));
  };
  const uint32_t key_width = sizes.key_heads * sizes.key_size;
  const uint32_t value_width = sizes.heads * sizes.value_size;
  const uint32_t width = 2 * key_width + value_width;
  const core::Value x = table(width, 2);
  const core::Value mixed = g.silu(g.convolution(x, random.tensor({width, sizes.taps})));
  Floats rates(sizes.heads, -0.3F);
  rates[0] = -0.002F;
  const core::Value y = g.gated_delta({g.slice(mixed, 0, key_width), g.slice(mixed, key_width, key_width),
                                       g.slice(mixed, 2 * key_width, value_width), table(sizes.heads, 4),
                                       table(sizes.heads, 4), random.tensor({sizes.heads}, rates),
                                       random.tensor({sizes.heads}), sizes.key_size, 1, 1e-3F});
  const core::Value normed = g.rms_norm(y, random.tensor({sizes.value_size}), 0.01F);
  g.mul(table(value_width, 1), normed);
  return std::move(g).finish();
}

// What each token gives a delta rule with one head of keys and two of values, which a case may change.
struct DeltaTables {
  DeltaTables(uint32_t keys, uint32_t values) : key_size(keys), value_size(values) {}

  sdk::Graph graph() {
    core::GraphBuilder g;
    const auto table = [&](const Floats& values) {
      return g.embed(random.tensor({kTokens, values.size() / kTokens}, values));
    };
    g.gated_delta({table(q), table(k), table(v), table(a), table(b), random.tensor({2}, rates),
                   random.tensor({2}), key_size, 1, 1e-6F});
    return std::move(g).finish();
  }

  uint32_t key_size;
  uint32_t value_size;
  Random random{3};
  Floats rates = {-1e-4F, -8};
  Floats q = random.floats(size_t{kTokens} * key_size);
  Floats k = random.floats(size_t{kTokens} * key_size);
  Floats v = random.floats(size_t{kTokens} * 2 * value_size);
  Floats a = random.floats(size_t{kTokens} * 2, 4);
  Floats b = random.floats(size_t{kTokens} * 2, 4);
};

// On the convolutions and on the delta rule in turn, so that a backend may refuse either.
void on_each_graph(Trial& t, bool with_large_heads, const std::function<void(const sdk::Graph&)>& check) {
  std::vector<sdk::Graph> graphs = {convolution_graph(70, 4, true), convolution_graph(3, 2, false),
                                    delta_graph(2, 4, 5, 67), layer_graph({1, 2, 6, 10})};
  // With small buffers, the rows of a batch take several dispatches.
  if (with_large_heads) {
    graphs.insert(graphs.end(), {delta_graph(1, 1, 128, 128), layer_graph({2, 2, 128, 40}),
                                 convolution_graph(1030, 3, false)});
  }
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

// Backends take a prompt in chunks of rows. Here sequences start, end and save states in the middle of those,
// with heads of the sizes that models have, of the largest size, and of none that a kernel prefers.
void prompts_save_states_after_any_row(Trial& t) {
  constexpr uint32_t kNone = APRH_NO_STATE;
  const std::vector<int32_t> tokens = Random(3).tokens(kLength, kTokens);
  const auto rows = [&](uint32_t first, uint32_t count) { return std::span(tokens).subspan(first, count); };
  std::vector<uint32_t> ends(35, kNone);
  // The second row overwrites the state that its sequence starts from, and the first still needs that.
  ends[0] = 3;
  ends[1] = 0;
  ends[12] = 4;
  ends[34] = 5;
  const std::vector<Runner::Part> steps[] = {
      {{0, 0, rows(0, 3)}, {1, 0, rows(3, 2)}, {2, 0, rows(5, 1)}},
      {{1, 2, rows(10, 1)}, {0, 3, rows(20, 35), 35, 0, ends}, {2, 1, rows(60, 2)}},
      {{0, 38, rows(70, 1), 1, 5}, {1, 3, rows(80, 1)}, {2, 3, rows(90, 1)}}};
  for (const sdk::Graph& graph :
       {layer_graph({1, 2, 128, 128}), layer_graph({2, 6, 20, 7}), layer_graph({1, 1, 256, 24}),
        layer_graph({1, 2, 9, 131}), layer_graph({1, 1, 130, 3, 3}), convolution_graph(130, 9, true)}) {
    t.attempt([&] {
      Runner runner = t.runner(graph, kOptions);
      Runner reference = t.reference(graph, kOptions);
      const uint32_t width = graph.nodes.back().width;
      for (const std::vector<Runner::Part>& parts : steps)
        t.expect(is_near(runner.step(parts), reference.step(parts), graph), "width ", width);
      for (uint32_t slot = 0; slot < kOptions.sequences + kOptions.spare_states; ++slot) {
        t.expect(is_near(runner.read_state(slot), reference.read_state(slot), graph), "width ", width,
                 " in slot ", slot);
      }
    });
  }
}

// Each row all but replaces what the one before it stored, so the terms of a chunk nearly cancel. One head
// never forgets. In the other, some tokens decay by e^-800 and others by almost nothing.
void delta_rule_takes_repeated_keys_and_strong_decay(Trial& t) {
  const std::vector<int32_t> tokens = Random(4).tokens(kLength, kTokens);
  for (const float spread : {0.0F, 0.02F}) {
    DeltaTables tables(64, 8);
    const Floats shared = tables.random.floats(tables.key_size);
    for (size_t i = 0; i < tables.k.size(); ++i) {
      // The squares of some overflow, and those of others are below the epsilon.
      const float size = i < tables.key_size ? 1e20F : i < 2 * tables.key_size ? 1e-4F : 1;
      tables.q[i] = (shared[i % tables.key_size] + spread * tables.q[i]) * size;
      tables.k[i] = (shared[i % tables.key_size] + spread * tables.k[i]) * size;
    }
    for (size_t i = 0; i < tables.a.size(); ++i) {
      tables.a[i] += i % 20 == 1 ? 100 : -10;
      tables.b[i] += 12;
    }
    const sdk::Graph graph = tables.graph();
    Runner runner = t.runner(graph, kOptions);
    Runner reference = t.reference(graph, kOptions);
    t.expect(is_near(runner.step({{0, 0, tokens}}), reference.step({{0, 0, tokens}}), graph), "spread ",
             spread);
    t.attempt([&] { t.expect(is_near(runner.read_state(0), reference.read_state(0), graph), "the state"); });
  }
}

// The sequences of a batch differ in size by far, and each is held to its own peak. Later they go on with one
// another's values, so some have a state that is far larger than those, and some one that is far smaller.
void delta_rule_takes_values_of_any_size(Trial& t) {
  constexpr uint32_t kEach = kTokens / 3;
  constexpr uint32_t kRows = 53;
  for (const float rate : {-1e-4F, 0.3F}) {
    DeltaTables tables(8, 4);
    tables.rates[0] = rate;
    constexpr float kSizes[] = {1e-20F, 1e15F, 1};
    for (size_t i = 0; i < tables.v.size(); ++i) tables.v[i] *= kSizes[3 * i / tables.v.size()];
    const sdk::Graph graph = tables.graph();
    Runner runner = t.runner(graph, kOptions);
    Runner reference = t.reference(graph, kOptions);
    std::vector<int32_t> tokens = Random(5).tokens(size_t{3} * kRows, kEach);
    for (size_t i = 0; i < tokens.size(); ++i) tokens[i] += static_cast<int32_t>(i / kRows * kEach);
    // One large value in the middle of small ones.
    tokens[2 * kRows + kRows / 2] = kEach;
    for (const uint32_t turn : {0, 1}) {
      std::vector<Runner::Part> parts;
      for (const uint32_t i : {0, 1, 2})
        parts.push_back({i, turn * kRows, std::span(tokens).subspan(size_t{(i + turn) % 3} * kRows, kRows)});
      const Floats actual = runner.step(parts);
      const Floats expected = reference.step(parts);
      for (const uint32_t i : {0, 1, 2}) {
        const auto own = [&](const Floats& all) {
          const std::span part = std::span(all).subspan(i * all.size() / 3, all.size() / 3);
          return Floats(part.begin(), part.end());
        };
        t.expect(is_near(own(actual), own(expected), graph), "rate ", rate, ", turn ", turn, ", sequence ",
                 i);
      }
    }
  }
}

// The same results are not finite, and the others are near.
Fault is_near_where_finite(Floats actual, Floats expected, const sdk::Graph& graph) {
  for (size_t i = 0; i < std::min(actual.size(), expected.size()); ++i) {
    if (!std::isfinite(actual[i]) && !std::isfinite(expected[i])) actual[i] = expected[i] = 0;
  }
  return is_near(actual, expected, graph);
}

void a_nan_reaches_only_later_rows_of_its_sequence(Trial& t) {
  DeltaTables tables(8, 4);
  // Each of the last tokens spoils one input.
  uint32_t good_count = kTokens;
  const auto spoil = [&](Floats& table, float value) {
    table[--good_count * (table.size() / kTokens)] = value;
  };
  for (Floats* table : {&tables.q, &tables.k, &tables.v, &tables.a, &tables.b}) spoil(*table, NAN);
  for (Floats* table : {&tables.k, &tables.v}) spoil(*table, INFINITY);
  const sdk::Graph graph = tables.graph();
  Runner runner = t.runner(graph, kOptions);
  Runner reference = t.reference(graph, kOptions);
  for (uint32_t bad = good_count; bad < kTokens; ++bad) {
    std::vector<int32_t> tokens = Random(bad).tokens(44, good_count);
    tokens[bad - 2] = bad;
    const std::span all(tokens);
    const std::vector<Runner::Part> parts = {
        {0, 0, all.first(3)}, {1, 0, all.subspan(3, 36)}, {2, 0, all.last(5)}};
    const Floats expected = reference.step(parts);
    t.expect(
        unless(!std::ranges::all_of(expected, [](float x) { return std::isfinite(x); }), "all is finite"));
    t.expect(is_near_where_finite(runner.step(parts), expected, graph), "token ", bad);
  }
}

}  // namespace

std::vector<BackendCase> state_cases() {
  return {
      {"StatesMatchReferenceOverRaggedBatches", states_match_reference_over_ragged_batches},
      {"StatesSavedAfterAnyRowGoOnWithTheSameBits", states_saved_after_any_row_go_on_with_the_same_bits},
      {"PromptsSaveStatesAfterAnyRow", prompts_save_states_after_any_row},
      {"DeltaRuleTakesRepeatedKeysAndStrongDecay", delta_rule_takes_repeated_keys_and_strong_decay},
      {"DeltaRuleTakesValuesOfAnySize", delta_rule_takes_values_of_any_size},
      {"ANanReachesOnlyLaterRowsOfItsSequence", a_nan_reaches_only_later_rows_of_its_sequence},
  };
}

}  // namespace aprhost::conform
