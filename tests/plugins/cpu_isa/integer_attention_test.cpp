// The attention of prompts on 16-bit integers, with ordinary inputs and with those that integers suit badly.
#include <algorithm>
#include <cmath>
#include <functional>
#include <tuple>

#include "aprhost/sdk/half.hpp"
#include "tests/plugins/cpu_isa/products.hpp"

namespace aprhost::test {
namespace {

// Two query heads on one. The rows that are checked see two whole chunks, or one and a part at each end.
struct Head {
  static constexpr uint32_t kLength = 560;
  static constexpr uint32_t kChecked = 40;

  explicit Head(uint32_t head_size) : size(head_size) {
    Random random(size);
    queries = random.floats(2 * kLength * size);
    keys = random.floats(kLength * size);
    values = random.floats(kLength * size);
  }

  // Replaces each element by change(element, position, channel). Queries count two positions for each row.
  void edit(Floats& x, const std::function<float(float, size_t, size_t)>& change) const {
    for (size_t i = 0; i < x.size(); ++i) x[i] = change(x[i], i / size, i % size);
  }

  Floats attend(const std::string& backend, uint32_t threads = 1, bool reproducible = false) const {
    Random random(0);
    core::GraphBuilder g;
    // With 11 bits, so that the cache loses nothing.
    const auto cached = [&](Floats x) {
      for (float& value : x) {
        int exponent = 0;
        const float fraction = std::frexp(value, &exponent);
        value = std::ldexp(sdk::f16_to_float(sdk::float_to_f16(fraction)), exponent);
      }
      return g.embed(random.tensor({kLength, size}, x));
    };
    const core::Value q = g.embed(random.tensor({kLength, 2 * size}, queries));
    const core::Value k = cached(keys);
    g.attention(q, k, cached(values), size, 6 / std::sqrt(size), window, cap);
    std::vector<int32_t> tokens(kLength);
    for (uint32_t i = 0; i < kLength; ++i) tokens[i] = i;
    return Runner(backend, std::move(g).finish(),
                  {.positions = kLength, .threads = threads, .reproducible = reproducible})
        .step({{0, 0, tokens, kChecked}});
  }

  // The largest error of a query's result, as a part of its length, with each channel in the given unit.
  double error(const std::function<double(size_t)>& unit = [](size_t) { return 1; }) const {
    const Floats actual = attend("cpu");
    const Floats expected = attend("reference");
    double worst = 0;
    for (size_t first = 0; first < actual.size(); first += size) {
      double errors = 0;
      double squares = 1e-300;
      for (size_t i = 0; i < size; ++i) {
        errors += std::pow((double{actual[first + i]} - expected[first + i]) / unit(i), 2);
        squares += std::pow(expected[first + i] / unit(i), 2);
      }
      worst = std::isnan(errors) ? INFINITY : std::max(worst, std::sqrt(errors / squares));
    }
    return worst;
  }

  // The part of the queries whose results are not those of the float kernel.
  double part_on_integers() const {
    const Floats usual = attend("cpu");
    const Floats floats = attend("cpu", 1, true);
    double count = 0;
    // The float kernel takes large heads in shorter chunks than a prompt has, which changes the last bits.
    const float tolerance = size > 128 ? 1e-5F : 0;
    const auto is_same = [&](float a, float b) { return std::abs(a - b) <= tolerance; };
    for (size_t first = 0; first < usual.size(); first += size)
      count += std::equal(&usual[first], &usual[first] + size, &floats[first], is_same) ? 0 : 1;
    return count / (2 * kChecked);
  }

  uint32_t size;
  uint32_t window = 0;
  float cap = 0;
  Floats queries;
  Floats keys;
  Floats values;
};

// Two roundings to f16.
constexpr double kUsualError = 0x1p-10;
// Less than the noise that the kernel allows in one score, which seldom decides a whole result.
constexpr double kWorstError = 0x1p-9 + 0x1p-10;

Target with_integers(const char* isa) {
  return {.backend = "cpu",
          .isa = isa,
          .block_error = 0.5 / 127,
          .reproducible = false,
          .share_error = kUsualError};
}

std::string name_of(const testing::TestParamInfo<Target>& target) {
  return sdk::concat("cpu_", target.param.isa, "_integers",
                     target.param.plugins != nullptr ? "_emulated" : "");
}

class IntegerAttention : public EveryBackend {};
// The tests of the arithmetic itself, which also run under emulation.
class IntegerSums : public EveryBackend {};

INSTANTIATE_TEST_SUITE_P(Prompts, EveryBackend,
                         testing::Values(with_integers("avx2"), with_integers("avx512")), name_of);
INSTANTIATE_TEST_SUITE_P(Prompts, IntegerAttention,
                         testing::Values(with_integers("avx2"), with_integers("avx512"),
                                         with_integers("zen")),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Prompts, IntegerSums,
                         testing::Values(with_integers("avx2"), with_integers("avxvnni"),
                                         with_integers("avx512"), with_integers("zen"),
                                         emulated(with_integers("avxvnni")),
                                         emulated(with_integers("avx512")), emulated(with_integers("zen"))),
                         name_of);

TEST_P(IntegerAttention, MatchesReferenceOnAnyThreadCount) {
  for (const auto& [size, window, cap] : {std::tuple{64U, 0U, 0.0F},
                                          {7, 0, 0},
                                          {41, 0, 2},
                                          {80, 530, 0},
                                          {112, 290, 50},
                                          {256, 0, 0},
                                          {512, 0, 0}}) {
    Head head(size);
    head.window = window;
    head.cap = cap;
    EXPECT_LT(head.error(), kUsualError) << size;
    EXPECT_GT(head.part_on_integers(), 0.6) << size;
    EXPECT_TRUE(has_same_bits(head.attend("cpu", 5), head.attend("cpu"))) << size;
  }
}

// These leave every remainder of the pairs of the depth by three, and of the panels by four.
TEST_P(IntegerSums, MatchReferenceOnPartialTiles) {
  for (const uint32_t size : {23, 41, 70, 128}) EXPECT_LT(Head(size).error(), kUsualError) << size;
}

TEST_P(IntegerAttention, LosesNothingToOutlierChannels) {
  Head head(64);
  const auto unit = [](size_t channel) { return channel % 23 == 5 ? 1000.0F : 1; };
  head.edit(head.queries, [&](float x, size_t, size_t i) { return x / unit(i); });
  head.edit(head.keys, [&](float x, size_t, size_t i) { return x * unit(i); });
  head.edit(head.values, [&](float x, size_t, size_t i) { return x * unit(i); });
  EXPECT_LT(head.error(unit), kUsualError);
  EXPECT_EQ(head.part_on_integers(), 1);
}

TEST_P(IntegerAttention, LosesNothingToWhatAllKeysShare) {
  Head head(64);
  head.edit(head.keys, [](float x, size_t, size_t i) {
    return i % 8 == 0 ? x + 100 : i == 1 ? 3 : i == 2 ? 0 : x;
  });
  EXPECT_LT(head.error(), kUsualError);
  EXPECT_EQ(head.part_on_integers(), 1);
}

// Its value is tiny and takes most of the attention, or is huge and takes none. The first makes a result
// follow a single score, so there the bound is what rounding that key to f16 can do: 2^-8, times a query of
// 3/4.
TEST_P(IntegerAttention, KeepsItsPrecisionBesideASink) {
  for (const auto& [key, gain, bound] : {std::tuple{12.0F, 1e-3F, 0x1p-8 * 3 / 4}, {-25, 1e3, kUsualError}}) {
    for (const size_t sink : {0, 63, 256}) {
      Head head(64);
      head.edit(head.queries, [](float x, size_t, size_t i) { return i == 0 ? 1 : x; });
      head.keys[sink * head.size] = key;
      for (size_t i = 0; i < head.size; ++i) head.values[sink * head.size + i] *= gain;
      EXPECT_LT(head.error(), bound) << key << " at " << sink;
      EXPECT_EQ(head.part_on_integers(), 1) << key << " at " << sink;
    }
  }
}

// Beside a sink, the shares of a repeated token are all the same fraction of the least integer.
TEST_P(IntegerAttention, DoesNotAddUpTheRoundingsOfEqualShares) {
  Head head(16);
  const Floats value = head.values;
  head.edit(head.queries, [](float x, size_t, size_t i) { return i == 0 ? 1 + x / 8 : 0; });
  head.edit(head.keys, [](float x, size_t position, size_t) { return position % 256 == 0 ? 7 : x / 256; });
  head.edit(head.values,
            [&](float, size_t position, size_t i) { return value[position % 256 == 0 ? i : head.size + i]; });
  EXPECT_LT(head.error(), kUsualError);
  EXPECT_EQ(head.part_on_integers(), 1);
}

// Rows and columns that are parallel give the largest sums.
TEST_P(IntegerSums, StayWithin32Bits) {
  for (const float query : {0.0F, 0.25F, -0.25F}) {
    Head head(128);
    head.edit(head.queries, [&](float, size_t, size_t) { return query; });
    head.edit(head.keys, [](float, size_t position, size_t) { return position % 2 == 0 ? 0.25F : -0.25F; });
    head.edit(head.values,
              [](float, size_t position, size_t i) { return (i % 2 == 0 ? 1 : -3) + position % 2 / 64.0F; });
    EXPECT_LT(head.error(), kUsualError) << query;
    EXPECT_EQ(head.part_on_integers(), 1) << query;
  }
}

// One channel lifts half of the positions far above the others, and the rest tell those apart.
TEST_P(IntegerAttention, LeavesLargeScoresToFloats) {
  Head head(64);
  head.edit(head.queries,
            [](float x, size_t query, size_t i) { return i == 0 ? (query % 3 == 0 ? 1.0F : 0) : x; });
  head.edit(head.keys, [](float x, size_t position, size_t i) {
    return i == 0 ? (position % 2 == 0 ? -8000.0F : 0) : x;
  });
  EXPECT_LT(head.error(), kWorstError);
  EXPECT_NEAR(head.part_on_integers(), 2.0 / 3, 0.02);
}

// Each channel has a few huge values, at positions that get no attention.
TEST_P(IntegerAttention, LeavesMixesOfRelativelySmallValuesToFloats) {
  Head head(64);
  head.edit(head.queries, [](float x, size_t, size_t i) { return i == 0 ? 1 : x; });
  head.edit(head.keys,
            [](float x, size_t position, size_t i) { return i == 0 && position % 2 == 0 ? -30 : x; });
  head.edit(head.values,
            [](float x, size_t position, size_t i) { return i < 8 && position % 2 == 0 ? x * 4000 : x; });
  EXPECT_LT(head.error(), kWorstError);
}

// Where an outlier channel of the values cancels, the noise of the scores is large beside the result.
TEST_P(IntegerAttention, MatchesReferenceWhateverTheSizesOfChannelsAndPositions) {
  Random random(1);
  for (size_t trial = 0; trial < 16; ++trial) {
    Head head(24 + trial);
    const int keys = trial % 4 == 0 ? static_cast<int>(random.below(180)) - 90 : 0;
    const int values = trial % 4 == 1 ? static_cast<int>(random.below(180)) - 90 : 0;
    for (const auto& [x, exponent] :
         {std::pair{&head.queries, -keys}, {&head.keys, keys}, {&head.values, values}}) {
      for (float& element : *x) element = std::ldexp(element, exponent);
      // A few channels, positions and single elements stand out.
      for (size_t outlier = random.below(4); outlier != 0; --outlier) {
        const size_t kind = random.below(3);
        const size_t position = random.below(Head::kLength);
        const size_t channel = random.below(head.size);
        const int shift = static_cast<int>(random.below(17)) - 10;
        head.edit(*x, [&](float element, size_t j, size_t i) {
          return (kind == 0 || j == position) && (kind == 1 || i == channel) ? std::ldexp(element, shift)
                                                                             : element;
        });
      }
    }
    EXPECT_LT(head.error(), kWorstError) << "trial " << trial;
  }
}

TEST_P(IntegerAttention, TakesHeadsOfUpTo512) {
  EXPECT_LT(Head(512).error(), kWorstError);
  EXPECT_GT(Head(512).part_on_integers(), 0.6);
  EXPECT_EQ(Head(513).part_on_integers(), 0);
}

TEST_P(IntegerAttention, GivesZerosForValuesOfZero) {
  Head head(32);
  std::ranges::fill(head.values, 0);
  EXPECT_TRUE(is_within(head.attend("cpu"), Floats(2 * Head::kChecked * head.size), 0));
}

TEST_P(IntegerAttention, PassesOnANanToJustTheResultsThatDependOnIt) {
  constexpr size_t kSize = 20;
  constexpr size_t kFirstQuery = 2 * (Head::kLength - Head::kChecked);
  for (const float poison : {NAN, INFINITY}) {
    for (Floats Head::*input : {&Head::queries, &Head::keys, &Head::values}) {
      Head head(kSize);
      (head.*input)[(input == &Head::queries ? kFirstQuery + 9 : 300) * kSize + 3] = poison;
      const Floats y = head.attend("cpu");
      for (size_t i = 0; i < y.size(); ++i) {
        const bool depends =
            input == &Head::queries ? i / kSize == 9 : input == &Head::keys || i % kSize == 3;
        ASSERT_EQ(std::isnan(y[i]), depends) << i;
      }
    }
  }
}

// The first five rows that are checked see position 4, and the last five the one that is changed at the end.
TEST_P(IntegerAttention, IgnoresThePositionsThatARowDoesNotSee) {
  Head head(32);
  head.window = Head::kLength - Head::kChecked + 1;
  const Floats before = head.attend("cpu");
  head.keys[4 * head.size] = head.values[(Head::kLength - 5) * head.size] = 1000;
  const Floats after = head.attend("cpu");
  const size_t width = 2 * head.size;
  const size_t count = (Head::kChecked - 10) * width;
  EXPECT_TRUE(has_same_bits({&after[5 * width], count}, {&before[5 * width], count}));
  EXPECT_NE(after, before);
}

}  // namespace
}  // namespace aprhost::test
