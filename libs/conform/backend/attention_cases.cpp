// Attention and its paged cache.
#include <algorithm>
#include <cmath>

#include "libs/conform/backend/cases.hpp"

namespace aprhost::conform {
namespace {

struct Heads {
  uint32_t queries;
  uint32_t keys;
  uint32_t size;
  uint32_t window = 0;
  float cap = 0;
  bool is_unscaled = false;  // The queries carry the scale. A backend may give such a node other kernels.
};

constexpr uint32_t kTokens = 40;
constexpr int32_t kPoison = kTokens;  // A token whose key and value are NaN.
constexpr float kSharpness = 12;      // Spreads the scores, so that a few positions stand out.

core::Value looked_up(core::GraphBuilder& g, Random& random, uint32_t width) {
  Floats values = random.coarse(kTokens * width);
  values.resize(values.size() + width, NAN);
  return g.embed(random.tensor({kTokens + 1, width}, values));
}

core::Value attend(core::GraphBuilder& g, Random& random, Heads heads, core::Value k, core::Value v) {
  const core::Value q = looked_up(g, random, heads.queries * heads.size);
  const float scale = kSharpness / std::sqrt(heads.size);
  if (!heads.is_unscaled) return g.attention(q, k, v, heads.size, scale, heads.window, heads.cap);
  // A power of two keeps the queries exact.
  return g.attention(g.scale(q, std::ldexp(1.0F, std::ilogb(scale))), k, v, heads.size, 1, heads.window,
                     heads.cap);
}

sdk::Graph attention_graph(Heads heads) {
  Random random(heads.size);
  core::GraphBuilder g;
  const core::Value k = looked_up(g, random, heads.keys * heads.size);
  attend(g, random, heads, k, looked_up(g, random, heads.keys * heads.size));
  return std::move(g).finish();
}

// An error of d in the scores moves the result by 2 d. A score sums `size` terms, and the mix one a position.
// The worst case of factors rounded to 16 bits would allow any result. But those roundings are independent,
// so they grow as the score does.
double attention_bound(const Rounding& rounding, Heads heads, size_t positions) {
  const double score_error =
      kSharpness * (std::sqrt(heads.size) * (heads.size + 4) * kFloatError + rounding.product_error);
  return 2 * score_error + (2 * positions + 32) * kFloatError + rounding.product_error + rounding.share_error;
}

void attention_matches_reference_for_any_heads(Trial& t) {
  const std::vector<int32_t> tokens = Random(1).tokens(70, kTokens);
  for (const Heads heads : {Heads{1, 1, 1}, {3, 3, 10}, {6, 2, 64}, {7, 1, 80}, {1, 1, 257}, {50, 1, 4}}) {
    const sdk::Graph graph = attention_graph(heads);
    t.expect(is_within(t.runner(graph).step({{0, 0, tokens}}), t.reference(graph).step({{0, 0, tokens}}),
                       attention_bound(t.rounding(), heads, tokens.size())),
             heads.queries, " on ", heads.keys, " heads of ", heads.size);
  }
}

void attention_matches_reference_on_a_long_context_however_it_is_chunked(Trial& t) {
  constexpr Heads kHeads = {2, 1, 6};
  constexpr uint32_t kWidth = kHeads.queries * kHeads.size;
  const sdk::Graph graph = attention_graph(kHeads);
  const std::vector<int32_t> tokens = Random(2).tokens(800, kTokens);
  const Floats whole = t.runner(graph, {.positions = 800, .reproducible = true}).step({{0, 0, tokens}});
  t.expect(is_within(whole, t.reference(graph, {.positions = 800}).step({{0, 0, tokens}}),
                     attention_bound(t.rounding(), kHeads, tokens.size())));

  Runner runner = t.runner(graph, {.positions = 800, .threads = 3, .reproducible = true});
  uint32_t position = 0;
  for (const uint32_t count : {250, 5, 1, 1, 250, 11, 1, 245, 16, 19, 1}) {
    t.expect(has_same_bits(runner.step({{0, position, {&tokens[position], count}}}),
                           {&whole[position * kWidth], count * kWidth}),
             "at ", position);
    position += count;
  }
}

// Long and short sequences together, as prompts and as single rows, with only some rows wanted.
void attention_matches_reference_on_ragged_batches_of_long_contexts(Trial& t) {
  constexpr Heads kHeads = {2, 1, 6};
  const sdk::Graph graph = attention_graph(kHeads);
  const std::vector<int32_t> tokens = Random(6).tokens(2200, kTokens);
  const auto part = [&](uint32_t sequence, uint32_t position, uint32_t count, uint32_t outputs) {
    return Runner::Part{sequence, position, std::span(tokens).subspan(position, count), outputs};
  };
  Runner runner = t.runner(graph, {.positions = 2200, .sequences = 2});
  Runner reference = t.reference(graph, {.positions = 2200, .sequences = 2});
  for (const std::vector<Runner::Part>& parts : {std::vector{part(0, 0, 1000, 1)},
                                                 {part(0, 1000, 1020, 2), part(1, 0, 3, 3)},
                                                 {part(1, 3, 21, 19), part(0, 2020, 50, 50)},
                                                 {part(0, 2070, 1, 1), part(1, 24, 1, 1)}}) {
    t.expect(
        is_within(runner.step(parts), reference.step(parts), attention_bound(t.rounding(), kHeads, 2200)),
        "from ", parts[0].position);
  }
}

void attention_ignores_what_lies_past_a_rows_position(Trial& t) {
  const sdk::Graph graph = attention_graph({4, 2, 24});
  std::vector<int32_t> tokens = Random(3).tokens(267, kTokens);
  const Floats clean = t.runner(graph, {.positions = 320}).step({{0, 0, tokens}});

  Runner runner = t.runner(graph, {.positions = 320});
  const std::vector<int32_t> poison(320, kPoison);
  runner.step({{0, 0, poison}});
  // Past the end lie a row of the same batch, and then what the pages held before.
  tokens.push_back(kPoison);
  const Floats dirty = runner.step({{0, 0, tokens}});
  t.expect(has_same_bits({dirty.data(), clean.size()}, clean));
  t.expect(unless(std::isnan(dirty.back()), "a NaN key gave a number"));
  Runner untouched = t.runner(graph, {.positions = 320});
  untouched.step({{0, 0, {tokens.data(), 267}, 0}});
  const Runner::Part again = {0, 266, {&tokens[266], 1}};
  t.expect(has_same_bits(runner.step({again}), untouched.step({again})));
}

void attention_passes_on_a_nan_from_the_cache(Trial& t) {
  Runner runner = t.runner(attention_graph({2, 1, 8}), {.positions = 300});
  for (const size_t position : {3, 290}) {
    std::vector<int32_t> tokens = Random(4).tokens(300, kTokens);
    tokens[position] = kPoison;
    for (const float value : runner.step({{0, 0, tokens, 1}}))
      t.expect(unless(std::isnan(value), "a NaN key gave a number"), "at ", position);
  }
}

// The first key is past the range of f16, and must still win.
void attention_stays_finite_with_large_keys(Trial& t) {
  Random random(5);
  core::GraphBuilder g;
  const core::Value q = g.embed(random.tensor({2, 2}, Floats{1, 0, 1, 1}));
  const core::Value k = g.embed(random.tensor({2, 2}, Floats{1e6, 0, 5, -1e6}));
  g.attention(q, k, g.embed(random.tensor({2, 2}, Floats{3, -49152, 7, 7})), 2, 0.5F);
  t.expect(is_within(t.runner(std::move(g).finish()).count_to(2), {3, -49152, 3, -49152}, 0));
}

// A window page is used again as soon as it can be, and starts as NaNs.
void windows_match_reference_around_page_and_chunk_borders(Trial& t) {
  constexpr uint32_t kLength = 420;
  constexpr uint32_t kLongestPart = 70;
  const std::vector<int32_t> tokens = Random(7).tokens(kLength, kTokens);
  for (const uint32_t window : {1, 2, 63, 64, 65, 256, 257}) {
    const Heads heads = {2, 1, 6, window};
    const sdk::Graph graph = attention_graph(heads);
    const uint32_t ring = (window + kLongestPart - 3) / sdk::kPageTokens + 2;
    Runner runner = t.runner(graph, {.positions = 448, .sequences = 2, .window_ring = ring});
    Runner reference = t.reference(graph, {.positions = 448, .sequences = 2});
    runner.step({{1, 0, std::vector<int32_t>(ring * sdk::kPageTokens, kPoison), 0}});
    uint32_t position = 0;
    uint32_t other = 0;
    for (const uint32_t count : {63, 1, 1, 62, 1, 1, 70, 56, 1, 1, 3, 59, 1, 1, 1, 70, 28}) {
      std::vector<Runner::Part> parts = {{1, position, {&tokens[position], count}}};
      if (count % 2 == 0) parts.push_back({0, other++, {tokens.data() + count, 1}});
      t.expect(
          is_within(runner.step(parts), reference.step(parts), attention_bound(t.rounding(), heads, window)),
          "window ", window, " at ", position);
      position += count;
    }
  }
}

// The cache is written and not computed, which would take long.
void a_long_window_matches_reference_far_into_the_context(Trial& t) {
  constexpr Heads kHeads = {2, 1, 6, 2200};
  constexpr uint32_t kPages = 66;
  const sdk::Graph graph = attention_graph(kHeads);
  Random random(8);
  Runner runner = t.runner(graph, {.positions = 4300, .window_ring = 37});
  Runner reference = t.reference(graph, {.positions = 4300});
  for (uint32_t page = kPages - 36; page < kPages; ++page) {
    const Floats values = random.coarse(size_t{2} * kHeads.size * sdk::kPageTokens);
    for (Runner* each : {&runner, &reference})
      each->write_page(0, page, sdk::kPageTokens, values, sdk::CacheKind::kWindowPage);
  }
  const std::vector<int32_t> tokens = random.tokens(40, kTokens);
  for (const Runner::Part& part : {Runner::Part{0, kPages * sdk::kPageTokens, tokens},
                                   {0, kPages * sdk::kPageTokens + 40, {tokens.data(), 1}}}) {
    t.expect(
        is_within(runner.step({part}), reference.step({part}), attention_bound(t.rounding(), kHeads, 2200)),
        part.tokens.size(), " rows");
  }
}

void attention_ignores_what_lies_before_a_rows_window(Trial& t) {
  constexpr Heads kHeads = {2, 1, 6, 21};
  constexpr size_t kWidth = size_t{kHeads.queries} * kHeads.size;
  constexpr size_t kPlace = 50;
  Runner runner = t.runner(attention_graph(kHeads));
  std::vector<int32_t> tokens = Random(9).tokens(100, kTokens);
  const Floats clean = runner.step({{0, 0, tokens}});
  tokens[kPlace] = kPoison;
  const Floats dirty = runner.step({{0, 0, tokens}});
  const size_t after = (kPlace + kHeads.window) * kWidth;
  t.expect(has_same_bits(std::span(dirty).first(kPlace * kWidth), std::span(clean).first(kPlace * kWidth)));
  t.expect(unless(std::isnan(dirty[after - 1]), "a NaN at the start of the window gave a number"));
  t.expect(has_same_bits(std::span(dirty).subspan(after), std::span(clean).subspan(after)),
           "after the window");
}

void capped_attention_matches_reference(Trial& t) {
  const std::vector<int32_t> tokens = Random(10).tokens(71, kTokens);
  for (const Heads heads : {Heads{2, 1, 6, 0, 0.01}, {2, 1, 6, 30, 3}, {2, 1, 6, 0, 50}}) {
    Runner runner = t.runner(attention_graph(heads));
    Runner reference = t.reference(attention_graph(heads));
    for (const Runner::Part& part :
         {Runner::Part{0, 0, std::span(tokens).first(70)}, {0, 70, {&tokens[70], 1}}}) {
      // A cap moves no score further, and tanh costs a few roundings of it.
      const double bound = attention_bound(t.rounding(), heads, 71) + 16 * heads.cap * kFloatError;
      t.expect(is_within(runner.step({part}), reference.step({part}), bound), "cap ", heads.cap);
    }
  }
}

// As a prompt, as single rows and in any chunks, on pages that held NaNs, and with one NaN that leaves the
// window.
void unscaled_attention_matches_reference(Trial& t) {
  constexpr uint32_t kLength = 135;
  for (Heads heads : {Heads{3, 3, 10}, {9, 1, 72, 21, 3}, {2, 1, 300, 65}}) {
    heads.is_unscaled = true;
    const sdk::Graph graph = attention_graph(heads);
    const size_t width = size_t{heads.queries} * heads.size;
    std::vector<int32_t> tokens = Random(12).tokens(kLength, kTokens);
    const Floats expected = t.reference(graph, {.positions = 192}).step({{0, 0, tokens}});
    const double bound = attention_bound(t.rounding(), heads, kLength);
    Runner runner = t.runner(graph, {.positions = 192});
    runner.step({{0, 0, std::vector<int32_t>(192, kPoison), 0}});
    const Floats clean = runner.step({{0, 0, tokens}});
    t.expect(is_within(clean, expected, bound), "heads of ", heads.size);

    Runner chunked = t.runner(graph, {.positions = 192, .reproducible = true});
    const Floats whole = chunked.step({{0, 0, tokens}});
    t.expect(is_within(whole, expected, bound), "reproducible heads of ", heads.size);
    for (const auto& [first, count] : {std::pair{60U, 9U}, {kLength - 1, 1U}}) {
      t.expect(has_same_bits(chunked.step({{0, first, {&tokens[first], count}}}),
                             {&whole[first * width], count * width}),
               "heads of ", heads.size, " from ", first);
    }

    constexpr size_t kPlace = 50;
    tokens[kPlace] = kPoison;
    const Floats dirty = runner.step({{0, 0, tokens}});
    const size_t after = (heads.window != 0 ? kPlace + heads.window : kLength) * width;
    t.expect(has_same_bits(std::span(dirty).first(kPlace * width), std::span(clean).first(kPlace * width)),
             "before a NaN");
    t.expect(unless(std::isnan(dirty[after - 1]), "a NaN key gave a number"));
    if (heads.window == 0) continue;
    t.expect(has_same_bits(std::span(dirty).subspan(after), std::span(clean).subspan(after)),
             "after the window");
  }
}

// The later nodes read the caches of the earlier ones, with queries and caps of their own.
void large_heads_of_several_sizes_share_their_caches(Trial& t) {
  const Heads kAll[] = {{16, 2, 96}, {6, 1, 256, 40}, {3, 1, 512}};
  Random random(11);
  core::GraphBuilder g;
  std::vector<std::pair<core::Value, core::Value>> caches;
  core::Value sum = looked_up(g, random, 1536);
  double bound = 0;
  for (size_t node = 0; node < 5; ++node) {
    Heads heads = kAll[node % 3];
    if (node < 3) {
      const core::Value k = looked_up(g, random, heads.keys * heads.size);
      caches.emplace_back(k, looked_up(g, random, heads.keys * heads.size));
    } else {
      heads.cap = 10;
    }
    sum = g.add(sum, attend(g, random, heads, caches[node % 3].first, caches[node % 3].second));
    // Queries and keys are exact, so only the shares can be rounded.
    bound +=
        attention_bound({.share_error = t.rounding().share_error + t.rounding().product_error}, heads, 67);
  }
  const sdk::Graph graph = std::move(g).finish();
  Runner runner = t.runner(graph, {.positions = 67});
  Runner reference = t.reference(graph, {.positions = 67});
  const std::vector<int32_t> tokens = random.tokens(66, kTokens);
  for (const Runner::Part& part : {Runner::Part{0, 0, tokens, 19}, {0, 66, {tokens.data(), 1}}})
    t.expect(is_within(runner.step({part}), reference.step({part}), bound), "from ", part.position);
  for (const sdk::CacheKind kind : {sdk::CacheKind::kPage, sdk::CacheKind::kWindowPage})
    t.expect(is_within(runner.read_page(0, 1, 3, kind), reference.read_page(0, 1, 3, kind), 0), "the cache");
}

// A backend may store a single row in the kernel that attends, and share out its heads and context by their
// number. The cache is written and not computed, which would take long.
void single_rows_of_two_layers_match_reference_at_any_depth(Trial& t) {
  constexpr uint32_t kPages = 34;
  for (const Heads heads : {Heads{22, 2, 6}, {2, 2, 6}}) {
    Random random(13);
    core::GraphBuilder g;
    const auto layer = [&] {
      const core::Value k = looked_up(g, random, heads.keys * heads.size);
      return attend(g, random, heads, k, looked_up(g, random, heads.keys * heads.size));
    };
    const core::Value first = layer();
    g.add(first, layer());
    const sdk::Graph graph = std::move(g).finish();
    Runner runner = t.runner(graph, {.positions = kPages * sdk::kPageTokens});
    Runner reference = t.reference(graph, {.positions = kPages * sdk::kPageTokens});
    for (uint32_t page = 0; page < kPages; ++page) {
      const Floats values = random.coarse(size_t{4} * heads.keys * heads.size * sdk::kPageTokens);
      for (Runner* each : {&runner, &reference}) each->write_page(0, page, sdk::kPageTokens, values);
    }
    const std::vector<int32_t> tokens = random.tokens(1, kTokens);
    for (const uint32_t position : {0, 1, 63, 64, 200, 255, 700, 2111, 2112}) {
      const Runner::Part part = {0, position, tokens};
      t.expect(is_within(runner.step({part}), reference.step({part}),
                         2 * attention_bound(t.rounding(), heads, position + 1)),
               heads.queries, " heads at ", position);
      const uint32_t page = position / sdk::kPageTokens;
      const uint32_t count = position % sdk::kPageTokens + 1;
      t.expect(is_within(runner.read_page(0, page, count), reference.read_page(0, page, count), 0),
               "the cache at ", position);
    }
  }
}

// A backend may do these in another kernel for a token than for a prompt, or for rows that want no logits.
void attention_with_norms_and_ropes_of_its_heads_matches_reference(Trial& t) {
  constexpr uint32_t kLength = 21;
  for (const auto& [heads, pair_count] :
       {std::pair{Heads{3, 3, 10}, 3U}, {{9, 1, 64}, 32}, {{8, 1, 128, 7}, 64}, {{8, 1, 256}, 32}}) {
    Random random(14);
    core::GraphBuilder g;
    const sdk::Tensor frequencies = random.tensor({pair_count});
    const auto normed = [&, size = heads.size](uint32_t count) {
      return g.rms_norm(looked_up(g, random, count * size), random.tensor({size}), 0.1F);
    };
    const core::Value q = g.rope(normed(heads.queries), frequencies, heads.size);
    const core::Value k = g.rope(normed(heads.keys), frequencies, heads.size);
    g.attention(q, k, normed(heads.keys), heads.size, kSharpness / std::sqrt(heads.size), heads.window);
    const sdk::Graph graph = std::move(g).finish();
    const std::vector<int32_t> tokens = random.tokens(kLength, kTokens);
    const auto part = [&](uint32_t sequence, uint32_t position, uint32_t count, uint32_t outputs) {
      return Runner::Part{sequence, position, std::span(tokens).subspan(position, count), outputs};
    };
    // These queries, keys and values are not exact in 16 bits.
    Rounding rounding = t.rounding();
    rounding.product_error = std::max(rounding.product_error, 0x1p-10);
    Runner runner = t.runner(graph, {.sequences = 2});
    Runner reference = t.reference(graph, {.sequences = 2});
    for (const std::vector<Runner::Part>& parts : {std::vector{part(0, 0, 18, 18), part(1, 0, 2, 2)},
                                                   {part(1, 2, 1, 1), part(0, 18, 1, 1)},
                                                   {part(0, 19, 1, 0)},
                                                   {part(0, 20, 1, 1)}}) {
      const Floats actual = runner.step(parts);
      const Floats expected = reference.step(parts);
      if (parts[0].output_count == 0) continue;
      t.expect(is_within(actual, expected, attention_bound(rounding, heads, kLength)), "heads of ",
               heads.size, " from ", parts[0].position);
    }
    Runner exact = t.runner(graph, {.reproducible = true});
    const Floats whole = exact.step({part(0, 0, 3, 1)});
    exact.step({part(0, 1, 1, 1)});
    t.expect(has_same_bits(exact.step({part(0, 2, 1, 1)}), whole), "heads of ", heads.size);
  }
}

// One deep sequence beside shallow ones, with a token and then with the chunk of a prompt. Its cache is
// written and not computed, which would take long.
void usual_heads_match_reference_in_a_deep_sequence_among_shallow_ones(Trial& t) {
  for (const auto& [heads, page_count] : {std::pair{Heads{3, 1, 64}, 33U},
                                          {{5, 1, 128}, 9},
                                          {{2, 1, 256}, 9},
                                          {{4, 1, 256, 0, 0, true}, 3},
                                          {{2, 1, 512, 0, 0, true}, 2},
                                          {{1, 1, 520}, 2}}) {
    const sdk::Graph graph = attention_graph(heads);
    const uint32_t depth = page_count * sdk::kPageTokens;
    Random random(15);
    Runner runner = t.runner(graph, {.positions = depth + 64, .sequences = 4});
    Runner reference = t.reference(graph, {.positions = depth + 64, .sequences = 4});
    for (uint32_t page = 0; page < page_count; ++page) {
      const Floats values = random.coarse(size_t{2} * heads.size * sdk::kPageTokens);
      for (Runner* each : {&runner, &reference}) each->write_page(2, page, sdk::kPageTokens, values);
    }
    const std::vector<int32_t> tokens = random.tokens(20, kTokens);
    const auto one = [&](uint32_t sequence, uint32_t position) {
      return Runner::Part{sequence, position, {&tokens[sequence], 1}};
    };
    for (const std::vector<Runner::Part>& parts :
         {std::vector{one(0, 0), one(1, 0), one(2, depth), one(3, 0)}, {one(0, 1), {2, depth + 1, tokens}}}) {
      t.expect(is_within(runner.step(parts), reference.step(parts),
                         attention_bound(t.rounding(), heads, depth + 21)),
               "heads of ", heads.size, " in ", parts.size(), " sequences");
    }
  }
}

// Its key is a number, so no score shows it.
void a_nan_value_reaches_just_the_rows_that_see_it(Trial& t) {
  constexpr size_t kPlace = 50;
  for (const bool is_unscaled : {false, true}) {
    const Heads heads = {2, 1, 6, 21, 0, is_unscaled};
    Random random(16);
    core::GraphBuilder g;
    const auto numbers = [&](uint32_t width) {
      return g.embed(random.tensor({kTokens + 1, width}, random.coarse((kTokens + 1) * width)));
    };
    const core::Value q = numbers(heads.queries * heads.size);
    const core::Value k = numbers(heads.size);
    g.attention(q, k, looked_up(g, random, heads.size), heads.size, is_unscaled ? 1 : 2, heads.window);
    Runner runner = t.runner(std::move(g).finish());
    std::vector<int32_t> tokens = random.tokens(80, kTokens);
    const Floats clean = runner.step({{0, 0, tokens}});
    tokens[kPlace] = kPoison;
    const Floats dirty = runner.step({{0, 0, tokens}});
    const size_t width = size_t{heads.queries} * heads.size;
    for (size_t row = 0; row < tokens.size(); ++row) {
      const std::span results = std::span(dirty).subspan(row * width, width);
      if (row < kPlace || row >= kPlace + heads.window) {
        t.expect(has_same_bits(results, {&clean[row * width], width}), "row ", row);
      } else {
        t.expect(unless(std::isnan(results.back()), "a NaN value gave a number"), "row ", row);
      }
    }
  }
}

}  // namespace

std::vector<BackendCase> attention_cases() {
  return {
      {"AttentionMatchesReferenceForAnyHeads", attention_matches_reference_for_any_heads},
      {"AttentionMatchesReferenceOnALongContextHoweverItIsChunked",
       attention_matches_reference_on_a_long_context_however_it_is_chunked},
      {"AttentionMatchesReferenceOnRaggedBatchesOfLongContexts",
       attention_matches_reference_on_ragged_batches_of_long_contexts},
      {"AttentionIgnoresWhatLiesPastARowsPosition", attention_ignores_what_lies_past_a_rows_position},
      {"AttentionPassesOnANanFromTheCache", attention_passes_on_a_nan_from_the_cache},
      {"AttentionStaysFiniteWithLargeKeys", attention_stays_finite_with_large_keys},
      {"WindowsMatchReferenceAroundPageAndChunkBorders",
       windows_match_reference_around_page_and_chunk_borders},
      {"ALongWindowMatchesReferenceFarIntoTheContext", a_long_window_matches_reference_far_into_the_context},
      {"AttentionIgnoresWhatLiesBeforeARowsWindow", attention_ignores_what_lies_before_a_rows_window},
      {"AttentionWithNormsAndRopesOfItsHeadsMatchesReference",
       attention_with_norms_and_ropes_of_its_heads_matches_reference},
      {"AttentionOfUsualHeadsMatchesReferenceInADeepSequenceAmongShallowOnes",
       usual_heads_match_reference_in_a_deep_sequence_among_shallow_ones},
      {"AttentionPassesANanValueToJustTheRowsThatSeeIt", a_nan_value_reaches_just_the_rows_that_see_it},
      {"CappedAttentionMatchesReference", capped_attention_matches_reference},
      {"UnscaledAttentionMatchesReference", unscaled_attention_matches_reference},
      {"LargeHeadsOfSeveralSizesShareTheirCaches", large_heads_of_several_sizes_share_their_caches},
      {"SingleRowsOfTwoLayersMatchReferenceAtAnyDepth",
       single_rows_of_two_layers_match_reference_at_any_depth},
  };
}

}  // namespace aprhost::conform
