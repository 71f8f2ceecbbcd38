// Products in batches of many sizes, for each of which a backend may have other kernels.
#include <cmath>

#include "libs/conform/backend/cases.hpp"

namespace aprhost::conform {
namespace {

// The graphs do not amplify errors much: the bound is eight roundings of a product's factors.
void expect_batches(Trial& t, const sdk::Graph& graph, std::initializer_list<uint32_t> row_counts,
                    double block_error, std::string_view what) {
  const Runner::Options options = {.positions = std::max(row_counts)};
  // A row sees only those before it, so each batch gives the start of the largest one's results.
  const Floats all = t.reference(graph, options).count_to(options.positions);
  const double bound = 8 * (0x1p-11 + t.rounding().product_error + block_error) * peak_of(all);
  t.attempt([&] {
    Runner runner = t.runner(graph, options);
    for (const uint32_t rows : row_counts) {
      const Floats expected(all.begin(), all.begin() + all.size() / options.positions * rows);
      t.expect(is_within(runner.count_to(rows), expected, bound), what, " by ", rows, " rows");
    }
  });
}

// Unlike those of a small matrix, which may be spread over a whole GPU, the rows of an expert stay together.
void experts_of_every_type_match_reference_in_batches_of_every_size(Trial& t) {
  constexpr uint32_t kRows = 90;
  constexpr uint32_t kWidth = 256;
  for (const char* type : kWeightTypes) {
    Random random(1);
    const bool is_quantized = sdk::tensor_type(type).is_quantized();
    const uint32_t hidden_width = 24;
    const auto stack = [&](const char* of, uint32_t rows, uint32_t depth) {
      return stacked(random.matrix(of, 2 * rows, depth, 3 / std::sqrt(depth)), 2);
    };
    core::GraphBuilder g;
    g.experts(g.embed(random.tensor({kRows, kWidth})), g.embed(random.tensor({kRows, 2})),
              {stack(type, hidden_width, kWidth), stack(type, hidden_width, kWidth),
               stack("f16", kWidth, hidden_width), 1, true});
    expect_batches(t, std::move(g).finish(), {10, 20, 40, 80, kRows},
                   is_quantized ? t.rounding().block_error : 0, type);
  }
}

// With everything that may follow a product. The first is deep enough to be split, and the last has an odd
// width.
sdk::Graph layer_graph(uint32_t row_count, float attention_scale) {
  constexpr uint32_t kDepth = 1700;
  Random random(2);
  core::GraphBuilder g;
  const auto linear = [&](core::Value x, uint32_t inputs, uint32_t outputs, const char* type) {
    return g.matmul(x, random.matrix(type, outputs, inputs, 1 / std::sqrt(inputs)),
                    random.tensor({outputs}, 0.2));
  };
  const core::Value h = g.rms_norm(g.embed(random.tensor({row_count, kDepth})), random.tensor({kDepth}), 0.1);
  const sdk::Tensor frequencies = random.tensor({8});
  const core::Value q = g.rope(linear(h, kDepth, 32, "f16"), frequencies, 16);
  const core::Value k = g.rope(linear(h, kDepth, 16, "bf16"), frequencies, 16);
  core::Value x = g.attention(q, k, linear(h, kDepth, 16, "f16"), 16, attention_scale);
  const core::Value gate = g.gelu_tanh(linear(x, 32, 300, "f16"));
  x = g.add(x, linear(g.mul(gate, linear(x, 32, 300, "f16")), 300, 32, "f16"));
  // Without a depth to split, the same again.
  const core::Value second_q = g.rope(linear(x, 32, 32, "f16"), frequencies, 16);
  const core::Value second_k = g.rope(linear(x, 32, 16, "f16"), frequencies, 16);
  x = g.add(x, linear(g.attention(second_q, second_k, linear(x, 32, 16, "f16"), 16, 0.25F), 32, 32, "f16"));
  x = g.silu(linear(g.layer_norm(x, random.tensor({32}), random.tensor({32}), 0.1), 32, 41, "f16"));
  g.softcap(linear(x, 41, 19, "f16"), 1);
  return std::move(g).finish();
}

void a_layer_matches_reference_in_batches_of_every_size(Trial& t) {
  expect_batches(t, layer_graph(135, 0.25F), {3, 9, 17, 33, 65, 135}, 0, "a layer");
  expect_batches(t, layer_graph(70, 1), {9, 70}, 0, "a layer that amplifies errors");
}

void products_norm_rows_that_are_wide_or_huge(Trial& t) {
  constexpr uint32_t kRows = 9;
  for (const auto& [width, size] : {std::pair{8300U, 1.0F}, {200U, 1e25F}}) {
    for (const bool is_centred : {false, true}) {
      Random random(3);
      core::GraphBuilder g;
      const core::Value x = g.embed(random.tensor({kRows, width}, size));
      const sdk::Tensor scale = random.tensor({width});
      g.matmul(is_centred ? g.layer_norm(x, scale, random.tensor({width}), 0.1) : g.rms_norm(x, scale, 0.1),
               random.matrix("f16", 6, width));
      expect_batches(t, std::move(g).finish(), {kRows}, 0, size == 1 ? "wide rows" : "huge rows");
    }
  }
}

}  // namespace

std::vector<BackendCase> batch_cases() {
  return {{"ExpertsOfEveryTypeMatchReferenceInBatchesOfEverySize",
           experts_of_every_type_match_reference_in_batches_of_every_size},
          {"ALayerMatchesReferenceInBatchesOfEverySize", a_layer_matches_reference_in_batches_of_every_size},
          {"ProductsNormRowsThatAreWideOrHuge", products_norm_rows_that_are_wide_or_huge}};
}

}  // namespace aprhost::conform
