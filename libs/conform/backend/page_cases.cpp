// The cache's pages: their number, and their neutral layout, which is how they move between backends.
#include "libs/conform/backend/cases.hpp"

namespace aprhost::conform {
namespace {

constexpr uint32_t kTokens = 30;
constexpr uint32_t kLength = 150;
constexpr Runner::Options kOptions = {.positions = 192, .sequences = 2};
// What one position holds in the two nodes: keys and values of width 20, then of width 24.
constexpr uint32_t kPositionValues = 2 * (20 + 24);

// Two attention nodes of different shapes. The keys of the first are turned, if `has_rope`.
sdk::Graph two_caches(bool has_rope) {
  Random random(1);
  core::GraphBuilder g;
  const auto table = [&](uint32_t width) {
    return g.embed(random.tensor({kTokens, width}, random.coarse(kTokens * width)));
  };
  const auto attention = [&](uint32_t width, uint32_t head_size, bool is_turned) {
    const core::Value q = table(120);
    const core::Value k =
        is_turned ? g.rope(table(width), random.tensor({head_size / 2}), head_size) : table(width);
    return g.attention(q, k, table(width), head_size, head_size == 10 ? 0.5F : 1);
  };
  const core::Value first = attention(20, 10, has_rope);
  g.add(first, attention(24, 24, false));
  return std::move(g).finish();
}

uint32_t positions_in(uint32_t page) { return std::min(kLength - page * sdk::kPageTokens, sdk::kPageTokens); }

void read_page_gives_the_keys_and_values_that_reference_holds(Trial& t) {
  const std::vector<int32_t> tokens = Random(2).tokens(kLength, kTokens);
  for (const bool has_rope : {false, true}) {
    Runner runner = t.runner(two_caches(has_rope), kOptions);
    Runner reference = t.reference(two_caches(has_rope), kOptions);
    runner.step({{1, 0, tokens, 0}});
    reference.step({{1, 0, tokens, 0}});
    // A turned key is below 2, and is rounded to 16 bits.
    const double bound = has_rope ? 0x1p-11 + 8 * kFloatError + 2 * t.rounding().product_error : 0;
    for (const uint32_t page : {0, 1, 2}) {
      for (const uint32_t count : {1U, positions_in(page)}) {
        t.expect(is_within(runner.read_page(1, page, count), reference.read_page(1, page, count), bound),
                 count, " positions of page ", page);
      }
    }
  }
}

void written_pages_give_the_logits_of_computed_ones(Trial& t) {
  const sdk::Graph graph = two_caches(false);
  const std::vector<int32_t> tokens = Random(3).tokens(kLength + 3, kTokens);
  const Runner::Part prompt = {0, 0, std::span(tokens).first(kLength), 0};
  const Runner::Part rest = {0, kLength, std::span(tokens).last(3)};
  Runner reference = t.reference(graph, kOptions);
  Runner computed = t.runner(graph, kOptions);
  Runner written = t.runner(graph, kOptions);
  reference.step({prompt});
  computed.step({prompt});
  for (const uint32_t page : {0, 1, 2}) {
    written.write_page(0, page, positions_in(page), reference.read_page(0, page, positions_in(page)));
  }
  t.expect(is_within(written.step({rest}), computed.step({rest}), 0));
}

void write_page_leaves_other_pages_alone(Trial& t) {
  Random random(4);
  Runner runner = t.runner(two_caches(false), kOptions);
  std::vector<Floats> pages;
  for (uint32_t i = 0; i < 6; ++i) {
    pages.push_back(random.coarse((64 - 9 * i) * kPositionValues));
    runner.write_page(i % 2, i / 2, 64 - 9 * i, pages.back());
  }
  for (uint32_t i = 0; i < 6; ++i)
    t.expect(is_within(runner.read_page(i % 2, i / 2, 64 - 9 * i), pages[i], 0), "page ", i);
}

// The host sizes the cache to the memory that there is, whatever the model's context.
void fewer_pages_than_the_context_needs_are_enough(Trial& t) {
  Random random(5);
  core::GraphBuilder g;
  const auto table = [&] { return g.embed(random.tensor({kTokens, 16}, random.coarse(kTokens * 16))); };
  const core::Value q = table();
  const core::Value k = table();
  const core::Value whole = g.attention(q, k, table(), 16, 0.25F);
  g.add(whole, g.attention(q, k, table(), 16, 0.25F, 70));
  const sdk::Graph graph = std::move(g).finish();
  Runner::Options options = kOptions;
  options.max_positions = 1 << 17;
  Runner runner = t.runner(graph, options);
  Runner reference = t.reference(graph, kOptions);
  const std::vector<int32_t> tokens = random.tokens(kLength, kTokens);
  // The tables grow and shrink from one step to the next. Values are up to 1, and scores up to 4.
  const auto part = [&](uint32_t sequence, uint32_t position, uint32_t count) {
    return Runner::Part{sequence, position, std::span(tokens).subspan(position, count), 1};
  };
  const double bound =
      2 * (8 * t.rounding().product_error + 2 * t.rounding().share_error + 4 * kLength * kFloatError);
  for (const std::vector<Runner::Part>& parts :
       {std::vector{part(0, 0, 3), part(1, 0, 140)}, {part(0, 3, 1)}, {part(1, 140, 1), part(0, 4, 62)}})
    t.expect(is_within(runner.step(parts), reference.step(parts), bound), "from ", parts[0].position);
}

}  // namespace

std::vector<BackendCase> page_cases() {
  return {
      {"ReadPageGivesTheKeysAndValuesThatReferenceHolds",
       read_page_gives_the_keys_and_values_that_reference_holds},
      {"WrittenPagesGiveTheLogitsOfComputedOnes", written_pages_give_the_logits_of_computed_ones},
      {"WritePageLeavesOtherPagesAlone", write_page_leaves_other_pages_alone},
      {"FewerPagesThanTheContextNeedsAreEnough", fewer_pages_than_the_context_needs_are_enough},
  };
}

}  // namespace aprhost::conform
