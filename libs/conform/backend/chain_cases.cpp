// Products that feed each other, between which a backend may never write the values out.
#include <cmath>
#include <map>

#include "libs/conform/backend/cases.hpp"

namespace aprhost::conform {
namespace {

constexpr uint32_t kChainRows = 35;

struct Chain {
  const char* type;
  uint32_t width;
  uint32_t hidden_width;
};

// A gated block with an RMS norm, and then one with biases and a layer norm. Each adds to what it has read.
sdk::Graph chain_graph(const Chain& chain, uint32_t seed) {
  Random random(seed);
  core::GraphBuilder g;
  const auto linear = [&](core::Value x, uint32_t inputs, uint32_t outputs, bool has_bias) {
    return g.matmul(x, random.matrix(chain.type, outputs, inputs, 2 / std::sqrt(inputs)),
                    has_bias ? std::optional(random.tensor({outputs})) : std::nullopt);
  };
  const auto [type, width, hidden_width] = chain;
  core::Value x = g.embed(random.tensor({kChainRows, width}));
  x = g.add(x, linear(x, width, width, false));
  core::Value h = g.rms_norm(x, random.tensor({width}), 0.1);
  const core::Value gate = g.silu(linear(h, width, hidden_width, true));
  x = g.add(x, linear(g.mul(gate, linear(h, width, hidden_width, true)), hidden_width, width, false));
  h = g.layer_norm(x, random.tensor({width}), random.tensor({width}), 0.1);
  x = g.add(x, linear(g.sigmoid(linear(h, width, 160, true)), 160, width, true));
  linear(x, width, 7, false);
  return std::move(g).finish();
}

// The graphs do not amplify errors much: the bound is eight roundings of a product's factors.
double chain_error(const Trial& t, const char* type) {
  const double block_error = sdk::tensor_type(type).is_quantized() ? t.rounding().block_error : 0;
  return 8 * (0x1p-11 + t.rounding().product_error + block_error);
}

// A backend may learn from the first step how to run the second.
void expect_twice(Trial& t, Runner& runner, const Floats& expected, const char* type) {
  const Floats first = runner.count_to(kChainRows);
  t.expect(is_within(first, expected, chain_error(t, type) * peak_of(expected)), type);
  t.expect(has_same_bits(runner.count_to(kChainRows), first), type, " the second time");
}

void chained_products_match_reference_every_time(Trial& t) {
  for (const Chain chain : {Chain{"f16", 48, 1040}, {"q8_0", 160, 96}}) {
    const sdk::Graph graph = chain_graph(chain, chain.width);
    Runner reference = t.reference(graph, {.positions = kChainRows});
    const std::vector<int32_t> tokens = Random(1).tokens(kChainRows, kChainRows);
    std::map<uint32_t, Floats> values;
    reference.step({{0, 0, tokens}}, [&](uint32_t node, std::span<const float> seen) {
      values[node].assign(seen.begin(), seen.end());
    });
    t.attempt([&] {
      Runner runner = t.runner(graph, {.positions = kChainRows});
      expect_twice(t, runner, reference.count_to(kChainRows), chain.type);
      runner.step({{0, 0, tokens}}, [&](uint32_t node, std::span<const float> seen) {
        const double bound = chain_error(t, chain.type) * peak_of(values[node]);
        t.expect(is_within({seen.begin(), seen.end()}, values[node], bound), chain.type, ", ",
                 graph.nodes[node].name);
      });
    });
  }
  // A row that a GPU cannot keep in shared memory while it looks for the gain with which to round it.
  if (t.rounding().product_error == 0) return;
  constexpr uint32_t kWide = 28688;
  Random random(2);
  core::GraphBuilder g;
  const core::Value wide = g.matmul(g.embed(random.tensor({kChainRows, 4})), random.tensor({kWide, 4}));
  g.matmul(g.matmul(wide, random.tensor({4, kWide})), random.tensor({4, 4}));
  const sdk::Graph graph = std::move(g).finish();
  t.attempt([&] {
    Runner runner = t.runner(graph, {.positions = kChainRows});
    expect_twice(t, runner, t.reference(graph, {.positions = kChainRows}).count_to(kChainRows), "f32");
  });
}

}  // namespace

std::vector<BackendCase> chain_cases() {
  return {{"ChainedProductsMatchReferenceEveryTime", chained_products_match_reference_every_time}};
}

}  // namespace aprhost::conform
