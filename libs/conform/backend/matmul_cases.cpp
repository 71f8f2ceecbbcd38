// Every weight type against decode-then-multiply, which is what `reference` does.
#include <algorithm>
#include <cmath>

#include "libs/conform/backend/cases.hpp"

namespace aprhost::conform {
namespace {

sdk::Graph product_graph(const sdk::Tensor& x, const sdk::Tensor& weight) {
  core::GraphBuilder g;
  g.matmul(g.embed(x), weight);
  return std::move(g).finish();
}

// The largest magnitude in each run of `count` values.
Floats block_peaks(const Floats& values, size_t count) {
  Floats peaks(values.size() / count);
  for (size_t i = 0; i < values.size(); ++i)
    peaks[i / count] = std::max(peaks[i / count], std::abs(values[i]));
  return peaks;
}

// Each term is at most the product of its blocks' peaks. It is off by the rounding of its factors, and by a
// float error for each addition and a few for its scales. A block's minimum, applied apart, may double that.
std::vector<double> product_bounds(const sdk::Tensor& x, const sdk::Tensor& weight, double rounding) {
  const size_t depth = weight.row_values();
  const size_t block = weight.type().is_quantized() ? weight.type().block_values : depth;
  const size_t blocks = depth / block;
  const Floats x_peaks = block_peaks(x.decode(), block);
  const Floats weight_peaks = block_peaks(weight.decode(), block);
  std::vector<double> bounds;
  for (size_t row = 0; row < x.row_count(); ++row) {
    for (size_t out = 0; out < weight.row_count(); ++out) {
      double size = 0;
      for (size_t b = 0; b < blocks; ++b)
        size += double{x_peaks[row * blocks + b]} * weight_peaks[out * blocks + b] * block;
      bounds.push_back(size * (rounding + 2 * (depth + 8) * kFloatError));
    }
  }
  return bounds;
}

// Values of -1, 0 and 1, times a power of two for each 256: no way of rounding activations changes them.
Floats ternary(Random& random, size_t rows, size_t depth) {
  Floats x(rows * depth);
  float scale = 1;
  for (size_t i = 0; i < x.size(); ++i) {
    if (i % depth % 256 == 0) scale = 1 << random.below(3);
    x[i] = scale * (static_cast<int>(random.below(3)) - 1);
  }
  return x;
}

// Several blocks, and where the type allows it no multiple of a larger one.
size_t odd_depth(const char* type) {
  const size_t block = sdk::tensor_type(type).block_values;
  return block == 1 ? 333 : block == 32 ? 352 : 768;
}

// A type that is refused does not hide the others.
void for_each_type(Trial& t, const std::function<void(const char* type)>& body) {
  for (const char* type : kWeightTypes) t.attempt([&] { body(type); });
}

void expect_product(Trial& t, const sdk::Tensor& x, const sdk::Tensor& weight, bool x_is_exact) {
  const sdk::Graph graph = product_graph(x, weight);
  const double rounding = t.rounding().product_error +
                          (x_is_exact || !weight.type().is_quantized() ? 0 : t.rounding().block_error);
  t.attempt([&] {
    t.expect(is_within(t.runner(graph).count_to(x.row_count()), t.reference(graph).count_to(x.row_count()),
                       product_bounds(x, weight, rounding)),
             weight.type().name, ' ', sdk::to_string(weight.shape()), " by ", x.row_count(), " rows");
  });
}

void matmul_matches_reference_on_partial_tiles(Trial& t) {
  Random random(1);
  for (const char* type : kWeightTypes) {
    const size_t depth = odd_depth(type);
    for (const size_t rows : {1, 19}) {
      const sdk::Tensor weight = random.matrix(type, rows == 1 ? 103 : 37, depth);
      expect_product(t, random.tensor({rows, depth}, ternary(random, rows, depth)), weight, true);
      expect_product(t, random.tensor({rows, depth}), weight, false);
    }
  }
}

// With one activation in a row, the bound is a few float errors of one weight.
void matmul_reads_every_weight_from_its_place(Trial& t) {
  Random random(2);
  constexpr size_t kDepth = 256;
  Floats identity(kDepth * kDepth);
  for (size_t i = 0; i < kDepth; ++i) identity[i * kDepth + i] = 1;
  const sdk::Tensor x = random.tensor({kDepth, kDepth}, identity);
  for_each_type(t, [&](const char* type) {
    const sdk::Tensor weight = random.matrix(type, 17, kDepth);
    const Floats decoded = weight.decode();
    Floats expected(decoded.size());
    for (size_t i = 0; i < decoded.size(); ++i) expected[i % kDepth * 17 + i / kDepth] = decoded[i];
    const double bound =
        block_peaks(decoded, decoded.size())[0] * (16 * kFloatError + t.rounding().product_error);
    t.expect(is_within(t.runner(product_graph(x, lazy(weight))).count_to(kDepth), expected, bound), type);
  });
}

void matmul_sums_of_extreme_codes_do_not_overflow(Trial& t) {
  Random random(3);
  for (const char* type : kWeightTypes) {
    if (!sdk::tensor_type(type).is_quantized()) continue;
    for (const int fill : {0x00, 0x7F, 0x80, 0xFF}) {
      for (const size_t rows : {2, 6, 33}) {
        Floats x(rows * 256);
        for (size_t i = 0; i < x.size(); ++i) x[i] = i / 256 % 2 == 0 ? 1 : -1;
        expect_product(t, random.tensor({rows, 256}, x), random.matrix(type, 3, 256, 1, fill), true);
      }
    }
  }
}

void matmul_handles_deep_and_wide_matrices(Trial& t) {
  Random random(4);
  for (const char* type : {"bf16", "q5_0", "q8_0", "q4_k", "q6_k"}) {
    expect_product(t, random.tensor({66, 4352}, ternary(random, 66, 4352)), random.matrix(type, 18, 4352),
                   true);
  }
  for (const size_t rows : {1, 2, 7}) {
    for (const char* type : {"f16", "q4_k"})
      expect_product(t, random.tensor({rows, 7936}, ternary(random, rows, 7936)),
                     random.matrix(type, 18, 7936), true);
  }
  expect_product(t, random.tensor({130, 96}), random.matrix("q8_0", 8200, 96), false);
  expect_product(t, random.tensor({2, 32}, ternary(random, 2, 32)), random.matrix("q4_0", 50257, 32), true);
  expect_product(t, random.tensor({3, 1}), random.matrix("f16", 1, 1), false);
}

void matmul_takes_large_tiny_and_zero_activations(Trial& t) {
  Random random(5);
  for (const char* type : {"f16", "q4_1", "q8_0", "q4_k"}) {
    for (const size_t rows : {63, 64}) {
      Floats x = random.floats(rows * 256);
      const float sizes[] = {1e5, 1e20, 1e-20, 0};
      for (size_t i = 0; i < x.size(); ++i) x[i] *= sizes[i / 256 % 4];
      expect_product(t, random.tensor({rows, 256}, x), random.matrix(type, 5, 256), false);
    }
  }
}

void matmul_takes_large_and_tiny_weights(Trial& t) {
  Random random(9);
  Floats weights = random.floats(5 * 256);
  const float sizes[] = {1e6, 1e15, 1e-7, 1e-15, 0};
  for (size_t i = 0; i < weights.size(); ++i) weights[i] *= sizes[i / 256];
  for (const size_t rows : {1, 40})
    expect_product(t, random.tensor({rows, 256}), random.tensor({5, 256}, weights), false);
}

void matmul_gives_a_row_the_same_bits_in_any_batch(Trial& t) {
  Random random(6);
  constexpr size_t kOutputs = 71;
  for_each_type(t, [&](const char* type) {
    const size_t depth = odd_depth(type);
    Runner runner = t.runner(product_graph(random.tensor({3, depth}), random.matrix(type, kOutputs, depth)),
                             {.reproducible = true});
    const std::vector<int32_t> tokens = random.tokens(131, 3);
    Floats alone[3];
    for (const int32_t token : {0, 1, 2}) alone[token] = runner.step({{0, 0, {&token, 1}}});
    for (const size_t rows : {2, 3, 4, 5, 6, 7, 8, 9, 13, 16, 17, 33, 131}) {
      Floats expected;
      for (size_t row = 0; row < rows; ++row)
        expected.insert(expected.end(), alone[tokens[row]].begin(), alone[tokens[row]].end());
      t.expect(has_same_bits(runner.step({{0, 0, {tokens.data(), rows}}}), expected), type, " by ", rows,
               " rows");
    }
  });
}

void matmul_keeps_a_nan_in_its_row(Trial& t) {
  Random random(7);
  for_each_type(t, [&](const char* type) {
    Floats x = random.floats(6 * 512);
    x[512 + 300] = NAN;
    x[4 * 512 + 7] = INFINITY;
    const Floats y =
        t.runner(product_graph(random.tensor({6, 512}, x), random.matrix(type, 5, 512))).count_to(6);
    for (size_t i = 0; i < y.size(); ++i)
      t.expect(
          unless(std::isfinite(y[i]) == (i / 5 != 1 && i / 5 != 4), "only rows 1 and 4 must not be finite"),
          type, ", row ", i / 5);
  });
}

void embed_gives_the_decoded_rows_of_plain_lazy_and_tied_tables(Trial& t) {
  Random random(8);
  for_each_type(t, [&](const char* type) {
    const sdk::Tensor table = random.matrix(type, 21, odd_depth(type));
    for (const std::string_view kind : {"plain", "lazy", "tied"}) {
      core::GraphBuilder g;
      if (kind == "tied") g.matmul(g.embed(table), table);
      g.embed(kind == "lazy" ? lazy(table) : table);
      t.expect(is_within(t.runner(std::move(g).finish()).count_to(21), table.decode(), 0), kind, ' ', type);
    }
  });
}

}  // namespace

std::vector<BackendCase> matmul_cases() {
  return {
      {"MatmulMatchesReferenceOnPartialTiles", matmul_matches_reference_on_partial_tiles},
      {"MatmulReadsEveryWeightFromItsPlace", matmul_reads_every_weight_from_its_place},
      {"MatmulSumsOfExtremeCodesDoNotOverflow", matmul_sums_of_extreme_codes_do_not_overflow},
      {"MatmulHandlesDeepAndWideMatrices", matmul_handles_deep_and_wide_matrices},
      {"MatmulTakesLargeTinyAndZeroActivations", matmul_takes_large_tiny_and_zero_activations},
      {"MatmulTakesLargeAndTinyWeights", matmul_takes_large_and_tiny_weights},
      {"MatmulGivesARowTheSameBitsInAnyBatch", matmul_gives_a_row_the_same_bits_in_any_batch},
      {"MatmulKeepsANanInItsRow", matmul_keeps_a_nan_in_its_row},
      {"EmbedGivesTheDecodedRowsOfPlainLazyAndTiedTables",
       embed_gives_the_decoded_rows_of_plain_lazy_and_tied_tables},
  };
}

}  // namespace aprhost::conform
