// Puts the emulated paths and the AMX tiles through the shared suite, and holds the tiles and the logits to
// tighter bounds.
#include <algorithm>
#include <cmath>
#include <tuple>

#include "aprhost/sdk/half.hpp"
#include "tests/plugins/cpu_isa/products.hpp"

namespace aprhost::test {
namespace {

constexpr double kInt8Error = 0.5 / 127;
constexpr double kBf16Error = 0x1p-8;

Target with_tiles() {
  return {.backend = "cpu",
          .isa = "amx",
          .block_error = kInt8Error,
          .product_error = 2 * kBf16Error,
          .reproducible = false};
}

std::string name_of(const testing::TestParamInfo<Target>& target) {
  return sdk::concat("cpu_", target.param.isa, target.param.reproducible ? "" : "_tiles",
                     target.param.plugins != nullptr ? "_emulated" : "");
}

INSTANTIATE_TEST_SUITE_P(InstructionSets, EveryBackend,
                         testing::Values(emulated({"cpu", "avx512", kInt8Error}), with_tiles(),
                                         emulated(with_tiles())),
                         name_of);

class Tiles : public EveryBackend {};

INSTANTIATE_TEST_SUITE_P(Amx, Tiles, testing::Values(with_tiles(), emulated(with_tiles())), name_of);

class Outliers : public EveryBackend {};

INSTANTIATE_TEST_SUITE_P(Cpu, Outliers,
                         testing::Values(Target{"cpu", "scalar"}, Target{"cpu", "avx2"},
                                         emulated({"cpu", "avx512"})),
                         name_of);

// As in GPT-2, whose last norm has a few values that are 200 times the others.
TEST_P(Outliers, DoNotRoundTheLogitsAway) {
  constexpr size_t kDepth = 512;
  constexpr size_t kOutputs = 70;
  constexpr float kOutlier = 200;
  Random random(4);
  Floats xs = random.floats(3 * kDepth);
  xs[5] = xs[2 * kDepth + 300] = kOutlier;  // The row between has none.
  const sdk::Tensor x = random.tensor({3, kDepth}, xs);
  for (const char* type : {"q4_k", "q6_k", "q5_0"}) {
    const sdk::Tensor weight = random.matrix(type, kOutputs, kDepth);
    const Floats weights = weight.decode();
    Floats expected;
    std::vector<double> bounds;
    for (size_t i = 0; i < 3 * kOutputs; ++i) {
      double sum = 0;
      double size = 0;
      for (size_t k = 0; k < kDepth; ++k) {
        sum += double{xs[i / kOutputs * kDepth + k]} * weights[i % kOutputs * kDepth + k];
        size += std::abs(weights[i % kOutputs * kDepth + k]);
      }
      expected.push_back(sum);
      bounds.push_back(size *
                       kInt8Error);  // What the other values would lose without an outlier beside them.
    }
    Runner runner("cpu", product_graph(x, weight), {});
    const Floats together = runner.count_to(3);
    EXPECT_TRUE(is_within(together, expected, bounds)) << type;
    for (const int32_t row : {0, 1, 2}) {
      EXPECT_TRUE(has_same_bits(runner.step({{0, 0, {&row, 1}}}), {&together[row * kOutputs], kOutputs}))
          << type;
    }
  }
}

// The terms' errors are independent, so those of a sum go by the root of its terms' squares. A term is off by
// at most two roundings, and by 0.8 of one in the root mean square: this allows six times that.
void expect_product(const sdk::Tensor& x, const sdk::Tensor& weight) {
  const size_t depth = weight.row_values();
  // With 16-bit weights, only the product of two low parts and the rounding of one are lost.
  const double rounding = weight.type().is_quantized() ? kBf16Error : 2 * kBf16Error * kBf16Error;
  const Floats xs = x.decode();
  const Floats weights = weight.decode();
  Floats expected;
  std::vector<double> bounds;
  for (const float* row = xs.data(); row != xs.data() + xs.size(); row += depth) {
    for (const float* out = weights.data(); out != weights.data() + weights.size(); out += depth) {
      double sum = 0;
      double squares = 0;
      for (size_t k = 0; k < depth; ++k) {
        const double term = double{row[k]} * out[k];
        sum += term;
        squares += term * term;
      }
      expected.push_back(sum);
      bounds.push_back(5 * std::sqrt(squares) * (rounding + std::sqrt(depth) * kFloatError));
    }
  }
  EXPECT_TRUE(is_within(multiply(x, weight), expected, bounds))
      << weight.type().name << ' ' << sdk::to_string(weight.shape()) << " by " << x.row_count() << " rows";
}

TEST_P(Tiles, MatchDecodeThenMultiplyOnPartialTiles) {
  Random random(1);
  for (const char* type : kWeightTypes) {
    const size_t block = sdk::tensor_type(type).block_values;
    for (const size_t rows : {17, 33, 48, 130, 290}) {
      const size_t depth = block * (1 + random.below(600 / block));
      expect_product(random.tensor({rows, depth}), random.matrix(type, 1 + random.below(70), depth));
    }
  }
}

TEST_P(Tiles, HandleDeepMatricesAndAnySizeOfActivations) {
  Random random(2);
  for (const char* type : {"f16", "bf16", "q5_0", "q6_k"}) {
    expect_product(random.tensor({18, 4352}), random.matrix(type, 35, 4352));
    expect_product(random.tensor({64, 1792}), random.matrix(type, 35, 1792));
    for (const float size : {1e5F, 1e20F, 1e-20F, 0.0F})
      expect_product(random.tensor({17, 256}, size), random.matrix(type, 5, 256));
  }
}

TEST_P(Tiles, RoundEachQuantizedWeightOnceAndNoOther) {
  Random random(3);
  constexpr size_t kDepth = 256;
  constexpr size_t kOutputs = 33;
  Floats identity(kDepth * kDepth);
  for (size_t i = 0; i < kDepth; ++i) identity[i * kDepth + i] = 1;
  const sdk::Tensor x = random.tensor({kDepth, kDepth}, identity);
  for (const char* type : kWeightTypes) {
    const sdk::Tensor weight = random.matrix(type, kOutputs, kDepth);
    const Floats decoded = weight.decode();
    // Decoding cancels numbers of up to 2^8 times the largest weight.
    const double cancellation =
        0x1p9 * kFloatError * std::max(std::ranges::max(decoded), -std::ranges::min(decoded));
    Floats expected(decoded.size());
    std::vector<double> bounds(decoded.size());
    for (size_t i = 0; i < decoded.size(); ++i) {
      expected[i] = decoded[i % kOutputs * kDepth + i / kOutputs];
      if (weight.type().is_quantized()) bounds[i] = kBf16Error * std::abs(expected[i]) + cancellation;
    }
    EXPECT_TRUE(is_within(multiply(x, weight), expected, bounds)) << type;
  }
}

TEST_P(Tiles, LeaveBatchesOfUpTo16RowsAsTheyAreAlone) {
  Random random(4);
  for (const std::string_view type : kWeightTypes) {
    Runner runner(backend(), product_graph(random.tensor({1, 256}), random.matrix(type, 20, 256)), {});
    const auto first_of = [&](size_t rows) {
      Floats all = runner.step({{0, 0, std::vector<int32_t>(rows)}});
      all.resize(20);
      return all;
    };
    const Floats alone = first_of(1);
    EXPECT_TRUE(has_same_bits(first_of(16), alone)) << type;
    // This shows that the other tests here reach the tiles.
    EXPECT_EQ(first_of(17) == alone, type == "f32") << type;
  }
}

TEST_P(Tiles, DoNotDependOnTheThreadCount) {
  Random random(5);
  const sdk::Tensor x = random.tensor({40, 2304});
  for (const char* type : {"bf16", "q4_k"}) {
    const sdk::Tensor weight = random.matrix(type, 300, 2304);
    const Floats expected = multiply(x, weight);
    for (const uint32_t threads : {3, 7})
      EXPECT_TRUE(has_same_bits(multiply(x, weight, threads), expected)) << type;
  }
}

constexpr uint32_t kAttentionRows = 300;

// Two heads on one, whose keys and values use all 11 bits of the cache.
sdk::Graph attention_graph(uint32_t size, uint32_t window, float cap, bool has_nan = false) {
  Random random(size);
  core::GraphBuilder g;
  const auto cached = [&](bool is_damaged) {
    Floats x = random.floats(kAttentionRows * size);
    for (float& value : x) value = sdk::f16_to_float(sdk::float_to_f16(value));
    if (is_damaged) x[100 * size + size - 1] = NAN;
    return g.embed(random.tensor({kAttentionRows, size}, x));
  };
  const core::Value q = g.embed(random.tensor({kAttentionRows, 2 * size}));
  const core::Value k = cached(false);
  g.attention(q, k, cached(has_nan), size, 2 / std::sqrt(size), window, cap);
  return std::move(g).finish();
}

Floats attend(const std::string& backend, const sdk::Graph& graph, uint32_t threads,
              bool reproducible = false) {
  return Runner(backend, graph, {.positions = 320, .threads = threads, .reproducible = reproducible})
      .count_to(kAttentionRows);
}

// Each of the two products keeps 13 bits, and scores and values are about 1. A lost low part would leave 8.
TEST_P(Tiles, AttendWithSplitFactorsOnAnyThreadCount) {
  for (const auto& [size, window, cap] :
       {std::tuple{64U, 0U, 0.0F}, {7, 0, 0}, {80, 45, 0}, {41, 3, 0.5}, {128, 260, 0}}) {
    const sdk::Graph graph = attention_graph(size, window, cap);
    const Floats alone = attend("cpu", graph, 1);
    EXPECT_TRUE(is_within(alone, attend("reference", graph, 1), 0x1p-12)) << size;
    EXPECT_TRUE(has_same_bits(attend("cpu", graph, 5), alone)) << size;
    EXPECT_NE(attend("cpu", graph, 1, true), alone) << "the tiles were not reached";
  }
}

// Each position has its own magnitude, and a power of two changes no rounding.
TEST_P(Tiles, AttendToKeysAndValuesBeyondTheRangeOfF16) {
  constexpr uint32_t kSize = 24;
  const auto graph = [](int exponent) {
    Random random(1);
    core::GraphBuilder g;
    const auto table = [&](uint32_t width, int shift) {
      Floats x = random.coarse(kAttentionRows * width);
      for (size_t i = 0; i < x.size(); ++i) x[i] = std::ldexp(x[i], shift - static_cast<int>(i / width % 3));
      return g.embed(random.tensor({kAttentionRows, width}, x));
    };
    const core::Value q = table(2 * kSize, -exponent);
    const core::Value k = table(kSize, exponent);
    g.scale(g.attention(q, k, table(kSize, -exponent), kSize, 2, 100), std::ldexp(1.0F, exponent));
    return std::move(g).finish();
  };
  for (const bool reproducible : {false, true}) {
    for (const int exponent : {-40, -17, 16, 40}) {
      EXPECT_TRUE(has_same_bits(attend("cpu", graph(exponent), 2, reproducible),
                                attend("cpu", graph(0), 2, reproducible)))
          << exponent;
    }
  }
}

TEST_P(Tiles, GiveANanValueOnlyToTheRowsThatSeeIt) {
  constexpr uint32_t kSize = 20;
  constexpr uint32_t kWindow = 9;
  const Floats y = attend("cpu", attention_graph(kSize, kWindow, 0, true), 2);
  for (size_t i = 0; i < y.size(); ++i) {
    const size_t row = i / (2 * kSize);
    ASSERT_EQ(std::isnan(y[i]), row >= 100 && row < 100 + kWindow && i % kSize == kSize - 1) << i;
  }
}

TEST_P(Tiles, KeepANanInItsRow) {
  Random random(6);
  for (const char* type : kWeightTypes) {
    Floats x = random.floats(20 * 512);
    x[512 + 300] = std::bit_cast<float>(~0U);  // Rounding this up would give a zero.
    x[18 * 512 + 7] = INFINITY;
    const Floats y = multiply(random.tensor({20, 512}, x), random.matrix(type, 5, 512));
    for (size_t i = 0; i < y.size(); ++i)
      EXPECT_EQ(std::isfinite(y[i]), i / 5 != 1 && i / 5 != 18) << type << ' ' << i;
  }
}

TEST_P(Tiles, PassOnWeightsThatAreAllOnes) {
  Random random(7);
  for (const char* name : kWeightTypes) {
    const sdk::TensorType& type = sdk::tensor_type(name);
    const auto weight =
        sdk::Tensor::owned("damaged", type, {1, 256}, std::vector(type.bytes(256), std::byte{0xFF}));
    for (const float y : multiply(random.tensor({17, 256}), weight)) EXPECT_TRUE(std::isnan(y)) << name;
  }
}

}  // namespace
}  // namespace aprhost::test
