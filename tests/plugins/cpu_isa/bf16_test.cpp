// The prompt kernel of avx512bf16, on the processor and emulated.
#include <algorithm>
#include <bit>
#include <cmath>

#include "tests/plugins/cpu_isa/products.hpp"

namespace aprhost::test {
namespace {

Target with_pairs() {
  return {.backend = "cpu",
          .isa = "avx512bf16",
          .block_error = 0.5 / 127,
          .product_error = 0x1p-8,
          .reproducible = false};
}

std::string name_of(const testing::TestParamInfo<Target>& target) {
  return target.param.plugins != nullptr ? "cpu_avx512bf16_emulated" : "cpu_avx512bf16";
}

INSTANTIATE_TEST_SUITE_P(Bf16, EveryBackend, testing::Values(with_pairs()), name_of);

class Pairs : public EveryBackend {};

INSTANTIATE_TEST_SUITE_P(Bf16, Pairs, testing::Values(with_pairs(), emulated(with_pairs())), name_of);

// To 8 bits, with ties to even.
double rounded(float x) {
  int exponent = 0;
  const double fraction = std::frexp(x, &exponent);
  return std::ldexp(std::nearbyint(fraction * 256), exponent - 8);
}

sdk::Tensor bf16_row(const Floats& values) {
  std::vector<std::byte> bytes;
  for (const float value : values) {
    for (const int shift : {16, 24})
      bytes.push_back(static_cast<std::byte>(std::bit_cast<uint32_t>(value) >> shift));
  }
  return sdk::Tensor::owned("row", sdk::tensor_type("bf16"), {1, values.size()}, std::move(bytes));
}

TEST_P(Pairs, LoseOnlyTheRoundingOfTheActivations) {
  Random random(1);
  for (const size_t rows : {17, 23, 32, 37, 130, 290}) {
    const size_t depth = 1 + random.below(rows < 100 ? 900 : 90);
    const sdk::Tensor x = random.tensor({rows, depth});
    const sdk::Tensor weight = random.matrix("bf16", 1 + random.below(130), depth);
    const Floats xs = x.decode();
    const Floats weights = weight.decode();
    Floats expected;
    std::vector<double> bounds;
    for (size_t i = 0; i < rows * weight.row_count(); ++i) {
      double sum = 0;
      double size = 0;
      for (size_t k = 0; k < depth; ++k) {
        sum += rounded(xs[i / weight.row_count() * depth + k]) * weights[i % weight.row_count() * depth + k];
        size += std::abs(sum);
      }
      expected.push_back(sum);
      // Each addition rounds its sum, and the two of a pair may come in either order.
      bounds.push_back(4 * kFloatError * (size + 1));
    }
    const Floats actual = multiply(x, weight);
    EXPECT_TRUE(is_within(actual, expected, bounds)) << sdk::to_string(weight.shape()) << " by " << rows;
    EXPECT_TRUE(has_same_bits(multiply(x, weight, 3), actual));
  }
}

TEST_P(Pairs, RoundTiesToEvenAndKeepNansButNotSubnormals) {
  Random random(2);
  // Rounding up the bits of that NaN would give a zero.
  Floats x = {1 + 0x1p-8F, 1 + 0x3p-8F, 0x1p-126F, 0x1p-127F, INFINITY, std::bit_cast<float>(~0U)};
  x.resize(17);
  const sdk::Tensor column = random.tensor({x.size(), 1}, x);
  const Floats y = multiply(column, bf16_row({4}));
  EXPECT_EQ(Floats(y.begin(), y.begin() + 5), (Floats{4, 4 + 0x1p-4F, 0x1p-124F, 0, INFINITY}));
  EXPECT_TRUE(std::isnan(y[5]));
  EXPECT_EQ(y[6], 0);
  EXPECT_EQ(multiply(column, bf16_row({0.5}))[2], 0) << "a subnormal sum";
  EXPECT_EQ(multiply(column, bf16_row({0x1p-127F}))[0], 0) << "a subnormal weight";
}

// The first row's product of 1 + 2^-12 with 1, beside attention whose scores have this scale.
float first_product(size_t rows, float scale, bool reproducible) {
  Random random(3);
  core::GraphBuilder g;
  const core::Value x = g.embed(random.tensor({1, 1}, Floats{1 + 0x1p-12F}));
  const core::Value zero = g.embed(random.tensor({1, 1}, Floats{0}));
  const core::Value mixed = g.attention(zero, zero, zero, 1, scale);
  g.matmul(g.add(x, mixed), bf16_row({1}));
  return Runner("cpu", std::move(g).finish(), {.reproducible = reproducible})
      .step({{0, 0, std::vector<int32_t>(rows)}})[0];
}

TEST_P(Pairs, LeaveSmallBatchesReproducibleRunsAndSharpAttentionExact) {
  EXPECT_EQ(first_product(17, 0.5, false), 1);
  EXPECT_EQ(first_product(16, 0.5, false), 1 + 0x1p-12F);
  EXPECT_EQ(first_product(17, 0.5, true), 1 + 0x1p-12F);
  EXPECT_EQ(first_product(17, 1, false), 1 + 0x1p-12F);
}

}  // namespace
}  // namespace aprhost::test
