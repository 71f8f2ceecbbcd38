// The instruction sets whose quantized kernels come from dot/ agree to the bit. So what the whole suite shows
// for one of them holds for the others.
#include <cstdlib>

#include "tests/plugins/cpu_isa/products.hpp"

namespace aprhost::test {
namespace {

class SameBits : public EveryBackend {};

#if defined(__x86_64__)
constexpr const char* kBaseline = "avx512";
const Target kTargets[] = {emulated({"cpu", "avxvnni"})};
#else
constexpr const char* kBaseline = "armv8";
const Target kTargets[] = {{"cpu", "neon"}, {"cpu", "i8mm"}};
#endif

INSTANTIATE_TEST_SUITE_P(Dot, SameBits, testing::ValuesIn(kTargets), [](const auto& target) {
  return "cpu_" + target.param.isa + (target.param.plugins != nullptr ? "_emulated" : "");
});

void expect_same_bits(const std::string& isa, const sdk::Tensor& x, const sdk::Tensor& weight) {
  if (!weight.type().is_quantized()) return;
  if (isa == "avxvnni" && weight.type().name == "q2_k") return;  // It keeps the kernels of avx2.
  const auto product_with = [&](const char* cap) {
    ::setenv("APRHOST_CPU_ISA", cap, 1);
    return multiply(x, weight);
  };
  EXPECT_TRUE(has_same_bits(product_with(isa.c_str()), product_with(kBaseline)))
      << weight.type().name << ' ' << sdk::to_string(weight.shape()) << " by " << x.row_count() << " rows";
}

TEST_P(SameBits, ForAnyTypeAndShape) {
  Random random(1);
  for (const char* type : kWeightTypes) {
    const size_t block = sdk::tensor_type(type).block_values;
    for (const size_t rows : {1, 2, 3, 4, 5, 6, 7, 9, 17}) {
      // The deep ones are staged in several pieces.
      const size_t depth = rows == 7 ? 1536 : block * (1 + random.below(512 / block));
      expect_same_bits(GetParam().isa, random.tensor({rows, depth}),
                       random.matrix(type, 1 + random.below(50), depth));
    }
  }
}

TEST_P(SameBits, ForTheLargestSums) {
  Random random(2);
  for (const char* type : kWeightTypes) {
    if (!sdk::tensor_type(type).is_quantized()) continue;
    for (const int fill : {0x00, 0x7F, 0x80, 0xFF}) {
      Floats x(5 * 256);
      for (size_t i = 0; i < x.size(); ++i) x[i] = i / 256 % 2 == 0 ? 1 : -1;
      expect_same_bits(GetParam().isa, random.tensor({5, 256}, x), random.matrix(type, 3, 256, 1, fill));
    }
  }
}

}  // namespace
}  // namespace aprhost::test
