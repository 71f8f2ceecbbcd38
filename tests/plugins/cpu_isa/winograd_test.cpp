// The products of prompts on `zen`, whose sums have little room: two int16 in a lane, and bytes that hold an
// activation plus a code.
#include <algorithm>
#include <cmath>

#include "aprhost/sdk/blocks.hpp"
#include "aprhost/sdk/half.hpp"
#include "tests/plugins/cpu_isa/products.hpp"

namespace aprhost::test {
namespace {

constexpr size_t kBlock = 256;
constexpr size_t kRows = 17;  // The fewest that are a prompt.
constexpr const char* kTypes[] = {"q2_k", "q3_k", "q4_k"};

// The most that any backend may round unasked.
Target zen() {
  return {.backend = "cpu",
          .isa = "zen",
          .block_error = 0.5 / 127,
          .product_error = 0x1p-7,
          .reproducible = false,
          .share_error = 0x1p-11};
}

std::string zen_name(const testing::TestParamInfo<Target>& target) {
  return target.param.plugins != nullptr ? "cpu_zen_emulated" : "cpu_zen";
}

INSTANTIATE_TEST_SUITE_P(Zen, EveryBackend, testing::Values(zen()), zen_name);

class Winograd : public EveryBackend {};

INSTANTIATE_TEST_SUITE_P(Zen, Winograd, testing::Values(zen(), emulated(zen())), zen_name);

// Each activation may be off by `x_error`. Beyond that, a weight is off by 2^-12 of the range of its block,
// and each 16 activations together by an eighth of a level, which is at most 1/76 of their block's largest.
// `range` is for blocks whose codes do not use theirs.
void expect_close_product(const sdk::Tensor& x, const sdk::Tensor& weight, double x_error, double range = 0) {
  const size_t depth = weight.row_values();
  const Floats xs = x.decode();
  const Floats weights = weight.decode();
  const auto peak = [](const float* block) {
    return std::abs(
        *std::max_element(block, block + kBlock, [](float a, float b) { return std::abs(a) < std::abs(b); }));
  };
  Floats expected;
  std::vector<double> bounds;
  for (const float* row = xs.data(); row != xs.data() + xs.size(); row += depth) {
    for (const float* out = weights.data(); out != weights.data() + weights.size(); out += depth) {
      double sum = 0;
      double bound = 0;
      for (size_t start = 0; start < depth; start += kBlock) {
        const double largest_weight = std::max<double>(peak(out + start), range);
        bound += kBlock / 16.0 * largest_weight * peak(row + start) / 76 / 8;
        for (size_t k = start; k < start + kBlock; ++k) {
          sum += double{row[k]} * out[k];
          bound += x_error * std::abs(out[k]) + 0x1p-11 * largest_weight * std::abs(row[k]);
        }
      }
      expected.push_back(sum);
      bounds.push_back(bound);
    }
  }
  EXPECT_TRUE(is_within(multiply(x, weight), expected, bounds))
      << weight.type().name << ' ' << sdk::to_string(weight.shape()) << " by " << x.row_count() << " rows";
}

// Whole numbers with a 120 in each block, which rounding leaves as they are.
Floats levels(Random& random, size_t count) {
  Floats x(count);
  for (size_t i = 0; i < count; ++i) x[i] = static_cast<float>(random.below(161)) - 80;
  for (size_t i = 0; i < count; i += kBlock) x[i + random.below(kBlock)] = random.below(2) == 0 ? 120 : -120;
  return x;
}

TEST_P(Winograd, MatchesDecodeThenMultiplyOnPartialTiles) {
  Random random(1);
  for (const char* type : kTypes) {
    for (const size_t rows : {17, 19, 37, 290}) {
      const size_t depth = kBlock * (1 + random.below(rows < 100 ? 7 : 3));
      expect_close_product(random.tensor({rows, depth}, levels(random, rows * depth)),
                           random.matrix(type, 1 + random.below(70), depth), 0);
    }
  }
}

// Rows of Q4_K whose even and odd quads each hold one code, at the largest scales.
sdk::Tensor extreme_weights() {
  std::vector<sdk::BlockQ4K> blocks;
  for (const float minimum : {0.0F, 8.0F, -100.0F}) {
    for (const int codes : {0, 1, 2, 3}) {
      sdk::BlockQ4K& block = blocks.emplace_back();
      block.scale = sdk::float_to_f16(1);
      block.minimum_scale = sdk::float_to_f16(minimum);
      std::ranges::fill(block.groups, 0xFF);
      for (size_t i = 0; i < std::size(block.low); ++i) block.low[i] = (codes >> (i / 4 % 2) & 1) * 0xFF;
    }
  }
  const auto bytes = std::as_bytes(std::span(blocks));
  return sdk::Tensor::owned("extreme", sdk::tensor_type("q4_k"), {blocks.size(), kBlock},
                            {bytes.begin(), bytes.end()});
}

// A sum that left its 16 bits would be off by twice the largest result, and a byte by a sixteenth of it.
TEST_P(Winograd, DoesNotOverflowOnExtremeCodes) {
  Random random(2);
  const sdk::Tensor weight = extreme_weights();
  for (const float size : {1.0F, 0.9F, 0.66F, 0.64F, 0.62F}) {
    Floats x(kRows * kBlock);
    for (size_t i = 0; i < x.size(); ++i) {
      const size_t row = i / kBlock;
      const bool is_negative = (row >> (i / 4 % 2) & 1) != 0;
      x[i] = (is_negative ? -1.0F : 1.0F) * (i % kBlock == row * 13 ? 1 : size);
    }
    expect_close_product(random.tensor({kRows, kBlock}, x), weight, 0.5 / 76, 15 * 63);
  }
}

TEST_P(Winograd, HandlesAnySizeOfActivations) {
  Random random(3);
  for (const char* type : kTypes) {
    for (const float size : {1e20F, 1e-20F, 0.0F}) {
      Floats x = levels(random, kRows * kBlock);
      for (float& value : x) value *= size;
      expect_close_product(random.tensor({kRows, kBlock}, x), random.matrix(type, 5, kBlock), 0);
    }
  }
}

// The first value of each row is an outlier, so the logits' product takes the row twice.
TEST_P(Winograd, DoesNotRoundTheLogitsAwayBesideOutliers) {
  Random random(4);
  Floats x = random.floats(kRows * 2 * kBlock);
  for (size_t i = 0; i < x.size(); i += 2 * kBlock) {
    x[i] = 2000;
    for (size_t k = 1; k < 6; ++k) x[i + k] = x[i + k] * 100 + 1000;
  }
  const sdk::Tensor table = random.tensor({kRows, 2 * kBlock}, x);
  const sdk::Graph graph = product_graph(table, random.matrix("q4_k", 70, 2 * kBlock));
  const Floats exact = Runner("reference", graph, {}).count_to(kRows);
  const Floats actual = Runner("cpu", graph, {}).count_to(kRows);
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    error += std::pow(actual[i] - exact[i], 2);
    size += std::pow(exact[i], 2);
  }
  // Rounding the six outliers to levels of 2000 / 120 would lose 0.29 of a level in each, or 2^-8 of them.
  EXPECT_LT(std::sqrt(error / size), 0x1p-9);
}

TEST_P(Winograd, DoesNotDependOnTheThreadCountOrTheOtherRows) {
  Random random(5);
  constexpr size_t kDepth = 9 * kBlock;
  constexpr size_t kOutputs = 150;
  const Floats x = random.floats(300 * kDepth);
  const auto first = [&](size_t rows) {
    return random.tensor({rows, kDepth}, Floats(x.begin(), x.begin() + rows * kDepth));
  };
  const sdk::Tensor weight = random.matrix("q4_k", kOutputs, kDepth);
  const Floats few = multiply(first(kRows), weight);
  EXPECT_TRUE(has_same_bits(multiply(first(kRows), weight, 7), few));
  EXPECT_TRUE(has_same_bits(std::span<const float>(multiply(first(300), weight, 3)).first(few.size()), few));
}

TEST_P(Winograd, LeavesBatchesOfUpTo16RowsAsTheyAreAlone) {
  Random random(6);
  for (const std::string_view type : kWeightTypes) {
    Runner runner(backend(), product_graph(random.tensor({1, kBlock}), random.matrix(type, 20, kBlock)), {});
    const auto first_of = [&](size_t rows) {
      Floats all = runner.step({{0, 0, std::vector<int32_t>(rows)}});
      all.resize(20);
      return all;
    };
    const Floats alone = first_of(1);
    EXPECT_TRUE(has_same_bits(first_of(kRows - 1), alone)) << type;
    // This shows that the other tests here reach the products of prompts, and that no other type is changed.
    EXPECT_EQ(first_of(kRows) != alone, type == "bf16" || std::ranges::count(kTypes, type) != 0) << type;
  }
}

TEST_P(Winograd, KeepsANanInItsRowAndPassesOnDamagedWeights) {
  Random random(7);
  for (const char* name : kTypes) {
    Floats x = random.floats(20 * 512);
    x[512 + 300] = NAN;
    x[18 * 512 + 7] = INFINITY;
    const Floats y = multiply(random.tensor({20, 512}, x), random.matrix(name, 5, 512));
    for (size_t i = 0; i < y.size(); ++i)
      EXPECT_EQ(std::isfinite(y[i]), i / 5 != 1 && i / 5 != 18) << name << ' ' << i;

    const sdk::TensorType& type = sdk::tensor_type(name);
    const auto damaged =
        sdk::Tensor::owned("damaged", type, {1, kBlock}, std::vector(type.bytes(kBlock), std::byte{0xFF}));
    for (const float value : multiply(random.tensor({kRows, kBlock}), damaged))
      EXPECT_TRUE(std::isnan(value)) << name;
  }
}

}  // namespace
}  // namespace aprhost::test
