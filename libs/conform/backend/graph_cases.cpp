// The ops on rows, whole graphs, batches and outputs.
#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

#include "libs/conform/backend/cases.hpp"

namespace aprhost::conform {
namespace {

using core::GraphBuilder;
using core::Value;

// One op on 5 rows of values up to `size`. Its error may be `errors` float errors of the largest result.
void expect_op(Trial& t, uint32_t width, float size, double errors,
               const std::function<void(GraphBuilder&, Value)>& op) {
  GraphBuilder g;
  op(g, g.embed(Random(width).tensor({5, width}, size).renamed("x")));
  const sdk::Graph graph = std::move(g).finish();
  const Floats expected = t.reference(graph).count_to(5);
  t.attempt([&] {
    t.expect(is_within(t.runner(graph).count_to(5), expected, errors * kFloatError * peak_of(expected)),
             graph.nodes.back().name, " of width ", width, " and size ", size);
  });
}

void row_ops_match_reference(Trial& t) {
  Random random(1);
  for (const uint32_t width : {3, 16, 77, 1000}) {
    const sdk::Tensor scale = random.tensor({width});
    const sdk::Tensor bias = random.tensor({width});
    const sdk::Tensor other = random.tensor({5, width});
    for (const float size : {1e-3F, 6.0F, 200.0F, 1e5F, 1e30F}) {
      expect_op(t, width, size, 0, [&](auto& g, Value x) { g.add(x, g.embed_position(other)); });
      expect_op(t, width, size, 0, [&](auto& g, Value x) { g.mul(x, g.embed(other)); });
      expect_op(t, width, size, 8, [&](auto& g, Value x) { g.silu(x); });
      expect_op(t, width, size, 8, [&](auto& g, Value x) { g.gelu_tanh(x); });
      expect_op(t, width, size, width + 8, [&](auto& g, Value x) { g.rms_norm(x, scale, 1e-5); });
      expect_op(t, width, size, width + 8, [&](auto& g, Value x) { g.layer_norm(x, scale, bias, 1e-5); });
      expect_op(t, width, size, 8, [&](auto& g, Value x) { g.sigmoid(x); });
      expect_op(t, width, size, 0, [&](auto& g, Value x) { g.scale(x, -0.3F); });
      expect_op(t, width, size, 16, [&](auto& g, Value x) { g.softcap(x, 30); });
      expect_op(t, width, size, 0, [&](auto& g, Value x) { g.slice(x, width / 3, width - width / 3 - 1); });
      expect_op(t, 3 * width, size, width + 8, [&](auto& g, Value x) { g.rms_norm(x, scale, 1e-5); });
    }
  }
}

void rope_matches_reference_at_far_positions(Trial& t) {
  const int32_t tokens[] = {0, 1, 2};
  for (const uint32_t pair_count : {10, 3}) {
    const float gain = pair_count == 10 ? 1 : 1.25F;
    Random random(2);
    GraphBuilder g;
    g.rope(g.embed(random.tensor({3, 60})), random.tensor({pair_count}), 20, gain);
    const sdk::Graph graph = std::move(g).finish();
    Runner runner = t.runner(graph, {.positions = 131072});
    Runner reference = t.reference(graph, {.positions = 131072});
    for (const uint32_t position : {0, 9000, 131069}) {
      t.expect(is_within(runner.step({{0, position, tokens}}), reference.step({{0, position, tokens}}),
                         8 * gain * kFloatError),
               pair_count, " pairs at ", position);
    }
  }
}

// Each sequence must get the bits of a plain rope with its own frequencies, alone and inside attention.
void long_rope_turns_each_sequence_by_its_own_frequencies(Trial& t) {
  for (const bool attends : {false, true}) {
    Random random(3);
    const sdk::Tensor table = random.tensor({3, 32});
    const sdk::Tensor frequencies[] = {random.tensor({8}), random.tensor({8})};
    const auto runner = [&](std::optional<bool> only_long) {
      GraphBuilder g;
      const Value x = g.embed(table);
      const auto turned = [&] {
        return only_long ? g.rope(x, frequencies[*only_long], 16, 1.25F)
                         : g.long_rope(x, frequencies[0], frequencies[1], 4, 16, 1.25F);
      };
      const Value q = turned();
      if (attends) g.attention(q, turned(), x, 16, 0.25F);
      return t.runner(std::move(g).finish(), {.positions = 8, .sequences = 3, .reproducible = true});
    };
    const int32_t tokens[] = {0, 1, 2, 1};
    const std::vector<Runner::Part> parts = {
        {0, 0, tokens, 1},
        {.sequence = 1, .position = 0, .tokens = tokens, .output_count = 2, .is_long = true},
        {2, 0, tokens, 3}};
    Floats expected;
    for (const Runner::Part& part : parts) {
      for (const float value : runner(part.is_long).step({part})) expected.push_back(value);
    }
    t.expect(has_same_bits(runner(std::nullopt).step(parts), expected), attends ? "in attention" : "alone");
  }
}

constexpr uint32_t kWidth = 20;

// One of the ops and patterns that Llama and GPT-2 do without.
Value later_op(GraphBuilder& g, Random& random, Value a, Value b, Value c, uint32_t head_size) {
  const auto normed = [&](Value x) { return g.rms_norm(x, random.tensor({head_size}), 0.1); };
  const sdk::Tensor frequencies = random.tensor({1 + random.below(head_size / 2)});
  const auto turned = [&](Value x) {
    return g.rope(x, frequencies, head_size, random.below(2) == 0 ? 1 : 1.2F);
  };
  const auto prepared = [&](Value x) {
    if (random.below(2) == 0) x = g.matmul(x, random.tensor({kWidth, kWidth}, 0.4));
    if (random.below(2) == 0) x = normed(x);
    return random.below(2) == 0 ? turned(x) : x;
  };
  const auto stack = [&] { return stacked(random.tensor({3 * kWidth, kWidth}, 0.4), 3); };
  switch (random.below(12)) {
    case 0: return g.sigmoid(a);
    case 1: return g.scale(a, 0.7F);
    case 2: return g.softcap(a, 0.5F);
    case 3: return g.slice(g.matmul(a, random.tensor({kWidth + 7, kWidth}, 0.4)), random.below(8), kWidth);
    case 4: return normed(a);
    case 5: return g.add(b, random.below(2) == 0 ? normed(a) : g.rms_norm(a, random.tensor({kWidth}), 0.1));
    case 6: return turned(a);
    // The scores are exact, or a rounding could change the choice.
    case 7: return g.experts(a, g.embed(random.tensor({9, 3})), {stack(), stack(), stack(), 2, true});
    case 8: return g.convolution(a, random.tensor({kWidth, 3}));
    default: break;
  }
  const Value k = prepared(b);
  const Value v = prepared(c);
  const uint32_t window = random.below(4);
  const Value first =
      g.attention(prepared(a), k, v, head_size, 0.5, k.node == b.node ? 0 : window, random.below(2));
  if (k.node == b.node || random.below(2) == 0) return first;
  return g.attention(prepared(first), k, v, head_size, 0.5, window);
}

// Any op on any earlier values, most often the latest, so that fused patterns arise whole and broken.
sdk::Graph random_graph(Random& random, bool has_later_ops) {
  GraphBuilder g;
  std::vector<Value> values = {g.embed(random.tensor({9, kWidth}))};
  const auto pick = [&] {
    return values[values.size() - 1 - random.below(random.below(std::min<size_t>(values.size(), 5)) + 1)];
  };
  const auto linear = [&](Value x) {
    return g.matmul(x, random.matrix(kWeightTypes[random.below(3)], kWidth, kWidth, 0.4),
                    random.below(2) == 0 ? std::optional(random.tensor({kWidth})) : std::nullopt);
  };
  const uint32_t head_size = random.below(2) == 0 ? 4 : 10;
  for (uint32_t count = 1 + random.below(12); count > 0; --count) {
    const Value a = pick();
    const Value b = pick();
    // Nodes that share a cache must agree on the size of its heads, but a rope need not.
    const uint32_t rope_size = random.below(2) == 0 ? 4 : 10;
    if (has_later_ops && random.below(2) == 0) {
      values.push_back(later_op(g, random, a, b, pick(), head_size));
      continue;
    }
    switch (random.below(13)) {
      case 0: values.push_back(g.embed_position(random.tensor({9, kWidth}))); break;
      case 1: values.push_back(g.rms_norm(a, random.tensor({kWidth}), 0.1)); break;
      case 2: values.push_back(g.layer_norm(a, random.tensor({kWidth}), random.tensor({kWidth}), 0.1)); break;
      case 3: values.push_back(g.rope(a, random.tensor({rope_size / 2}), rope_size)); break;
      case 4: values.push_back(g.attention(a, b, pick(), head_size, 0.5)); break;
      case 5: values.push_back(g.silu(a)); break;
      case 6: values.push_back(g.gelu_tanh(a)); break;
      case 7: values.push_back(g.mul(a, b)); break;
      case 8: values.push_back(g.add(a, b)); break;
      case 9: values.push_back(g.add(b, linear(a))); break;
      case 10:
        values.push_back(g.silu(linear(a)));
        values.push_back(g.mul(values.back(), linear(b)));
        break;
      default: values.push_back(linear(a));
    }
  }
  return std::move(g).finish();
}

// These graphs do not amplify errors much: the bound is eight roundings of a cache of 16 bits.
void random_graphs_match_reference(Trial& t) {
  for (uint32_t seed = 0; seed < 250; ++seed) {
    Random random(seed);
    const sdk::Graph graph = random_graph(random, seed >= 75);
    const std::vector<int32_t> tokens = random.tokens(9, 9);
    const std::vector<Runner::Part> parts = {{1, 0, std::span(tokens).first(4), random.below(5)},
                                             {0, 0, tokens, 1 + random.below(9)}};
    const Runner::Options options = {.positions = 9, .sequences = 2, .threads = 1};
    const Floats expected = t.reference(graph, options).step(parts);
    const double bound = 8 * (0x1p-11 + t.rounding().product_error) * peak_of(expected);
    t.attempt(
        [&] { t.expect(is_within(t.runner(graph, options).step(parts), expected, bound), "seed ", seed); });
    if (!t.faults().empty()) return;
  }
}

constexpr uint32_t kVocabulary = 67;

// Two layers in the manner of Llama, with a mix of types and a tied embedding.
sdk::Graph decoder_graph() {
  Random random(3);
  GraphBuilder g;
  const sdk::Tensor table = random.matrix("q8_0", kVocabulary, 64);
  const sdk::Tensor frequencies = random.tensor({8});
  Value x = g.embed(table);
  for (int layer = 0; layer < 2; ++layer) {
    Value h = g.rms_norm(x, random.tensor({64}), 1e-5);
    const Value q = g.rope(g.matmul(h, random.matrix("q5_0", 96, 64), random.tensor({96})), frequencies, 16);
    const Value k = g.rope(g.matmul(h, random.matrix("bf16", 32, 64, 0.3)), frequencies, 16);
    const Value v = g.matmul(h, random.matrix("q8_0", 32, 64));
    x = g.add(x, g.matmul(g.attention(q, k, v, 16, 0.25), random.matrix("f16", 64, 96, 0.1)));
    h = g.rms_norm(x, random.tensor({64}), 1e-5);
    const Value gate = g.silu(g.matmul(h, random.matrix("q4_0", 256, 64)));
    const Value up = g.matmul(h, random.matrix("iq4_nl", 256, 64));
    x = g.add(x, g.matmul(g.mul(gate, up), random.matrix(layer == 0 ? "q4_k" : "q6_k", 64, 256, 0.1)));
  }
  g.matmul(g.rms_norm(x, random.tensor({64}), 1e-5), table);
  return std::move(g).finish();
}

// This case and the next pass one page. Those of attention take both promises to long contexts.
void logits_do_not_depend_on_the_thread_count(Trial& t) {
  const sdk::Graph graph = decoder_graph();
  const std::vector<int32_t> tokens = Random(4).tokens(100, kVocabulary);
  const auto run = [&](uint32_t threads) {
    Runner runner = t.runner(graph, {.positions = 101, .threads = threads});
    Floats logits = runner.step({{0, 0, tokens, 20}});
    for (const float logit : runner.step({{0, 100, {tokens.data(), 1}}})) logits.push_back(logit);
    return logits;
  };
  const Floats expected = run(1);
  for (const uint32_t threads : {3, 32}) t.expect(has_same_bits(run(threads), expected), threads, " threads");
}

void logits_do_not_depend_on_batching_or_chunking(Trial& t) {
  constexpr uint32_t kLength = 100;
  constexpr uint32_t kSequences = 3;
  const sdk::Graph graph = decoder_graph();
  Random random(5);
  const std::vector<int32_t> tokens = random.tokens(kLength, kVocabulary);
  const Floats whole = t.runner(graph, {.positions = kLength, .reproducible = true}).step({{0, 0, tokens}});

  // The same text in every sequence, each at its own pace, and sometimes taken back as a rejected draft is.
  Runner runner = t.runner(graph, {.positions = kLength, .sequences = kSequences, .reproducible = true});
  std::vector<uint32_t> positions(kSequences);
  while (std::ranges::min(positions) < kLength) {
    std::vector<Runner::Part> parts;
    Floats expected;
    for (uint32_t sequence = 0; sequence < kSequences; ++sequence) {
      uint32_t& position = positions[sequence];
      if (random.below(8) == 0) position -= std::min(position, random.below(4));
      const uint32_t count = std::min(kLength - position, random.below(random.below(8) == 0 ? 70 : 5));
      const uint32_t outputs = random.below(count + 1);
      parts.push_back({sequence, position, std::span(tokens).subspan(position, count), outputs});
      position += count;
      expected.insert(expected.end(), whole.begin() + (position - outputs) * kVocabulary,
                      whole.begin() + position * kVocabulary);
    }
    const Floats logits = runner.step(parts);
    if (expected.empty()) continue;
    if (!t.expect(has_same_bits(logits, expected), "at ", sdk::join(positions))) return;
  }
}

// The first row has many ties, the second also a NaN, and in the third the best lie side by side.
void expect_top(Trial& t, uint32_t width, std::initializer_list<uint32_t> counts) {
  Random random(6);
  Floats logits(3 * width);
  for (float& logit : logits) logit = random.below(500);
  logits[width + 6500] = NAN;
  std::iota(logits.end() - width, logits.end(), -1e5F);
  GraphBuilder g;
  g.embed(random.tensor({3, width}, logits));
  Runner runner = t.runner(std::move(g).finish(), {.threads = 3});

  for (const std::vector<int32_t>& rows : {std::vector{0}, {1}, {2, 1, 0}}) {
    for (const uint32_t count : counts) {
      std::vector<int32_t> expected;
      for (const int32_t row : rows) {
        std::vector<int32_t> order(width);
        std::iota(order.begin(), order.end(), 0);
        std::ranges::stable_sort(order, std::greater(),
                                 [&](int32_t token) { return std::fmin(logits[row * width + token], 1000); });
        expected.insert(expected.end(), order.begin(), order.begin() + count);
      }
      const std::vector<aprh_candidate> top = runner.top({{0, 0, rows}}, count);
      for (size_t i = 0; i < top.size(); ++i) {
        const float logit = logits[rows[i / count] * width + expected[i]];
        // A GPU gives every NaN its own bits.
        const bool is_same = std::isnan(logit)
                                 ? std::isnan(top[i].logit)
                                 : std::bit_cast<uint32_t>(top[i].logit) == std::bit_cast<uint32_t>(logit);
        if (top[i].token != expected[i] || !is_same) {
          sdk::fail(sdk::Status::kCheckFailed, "place ", i, " of ", count, " has token ", top[i].token,
                    " with ", top[i].logit, ", not ", expected[i], " with ", logit);
        }
      }
    }
  }
}

void top_is_sorted_with_lower_tokens_and_nans_first(Trial& t) {
  expect_top(t, 7001, {1, 40, 64, 7001});
  expect_top(t, 70001, {40});
}

void a_nan_passes_through_every_row_op(Trial& t) {
  Random random(7);
  Floats x = random.floats(20);
  x[19] = NAN;
  GraphBuilder g;
  const Value normed =
      g.rms_norm(g.gelu_tanh(g.silu(g.embed(random.tensor({1, 20}, x)))), random.tensor({20}), 1e-5);
  g.layer_norm(g.rope(normed, random.tensor({5}), 10), random.tensor({20}), random.tensor({20}), 1e-5);
  for (const float logit : t.runner(std::move(g).finish()).count_to(1))
    t.expect(unless(std::isnan(logit), "a NaN gave a number"));

  GraphBuilder capped;
  capped.softcap(capped.sigmoid(capped.scale(capped.embed(random.tensor({1, 20}, x)), 2)), 5);
  t.expect(unless(std::isnan(t.runner(std::move(capped).finish()).count_to(1).back()),
                  "a capped NaN gave a number"));
}

}  // namespace

std::vector<BackendCase> graph_cases() {
  return {
      {"RowOpsMatchReference", row_ops_match_reference},
      {"RopeMatchesReferenceAtFarPositions", rope_matches_reference_at_far_positions},
      {"LongRopeTurnsEachSequenceByItsOwnFrequencies", long_rope_turns_each_sequence_by_its_own_frequencies},
      {"RandomGraphsMatchReference", random_graphs_match_reference},
      {"LogitsDoNotDependOnTheThreadCount", logits_do_not_depend_on_the_thread_count},
      {"LogitsDoNotDependOnBatchingOrChunking", logits_do_not_depend_on_batching_or_chunking},
      {"TopIsSortedWithLowerTokensAndNansFirst", top_is_sorted_with_lower_tokens_and_nans_first},
      {"ANanPassesThroughEveryRowOp", a_nan_passes_through_every_row_op},
  };
}

}  // namespace aprhost::conform
