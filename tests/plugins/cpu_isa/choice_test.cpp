// Choosing avx512, amx and neon, for processors that this machine is not. The bits are the system headers'.
#include <gtest/gtest.h>

#include <algorithm>

#include "plugins/backends/cpu/isa.hpp"

#if defined(__x86_64__)
#include <asm/prctl.h>
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace aprhost::cpu {
namespace {

#if defined(__x86_64__)
constexpr Features kSkylakeServer = {0x7FFEFBFF, 0xD39FFFFB, 0x00000008, 0, 0x2FF};
constexpr Features kCascadeLake = {0x7FFEFBFF, 0xD39FFFFB, 0x00000808, 0xBC000400, 0x2FF};  // It has no VBMI.
constexpr Features kZen4 = {0x7EFA320B, 0xF1BF97A9, 0x00415FDE, 0x10000010, 0x2E7};
constexpr Features kSapphireRapids = {0x7FFEFBFF, 0xF3BFBFFB, 0xBB417FEE, 0xFFDD4430, 0x602E7};

// Clang's header names them differently from GCC's.
constexpr uint32_t kAmxBf16 = 1U << 22;
constexpr uint32_t kAmxTile = 1U << 24;

template <class Word>
Features without(Word Features::*word, uint64_t bit) {
  Features features = kSapphireRapids;
  EXPECT_NE(features.*word & bit, 0);
  features.*word &= ~bit;
  return features;
}

// Before the system is asked for permission.
bool has_amx(const Features& features) {
  return features.includes(std::ranges::find(instruction_sets(), "amx", &Isa::name)->needs);
}

TEST(IsaChoice, Avx512NeedsVnniButNotVbmi) {
  EXPECT_EQ(choose_isa(kSkylakeServer, "").name, "avx2");
  EXPECT_EQ(choose_isa(kCascadeLake, "").name, "avx512");
  EXPECT_EQ(choose_isa(kZen4, "").name, "avx512");
  EXPECT_EQ(choose_isa(kZen4, "amx").name, "avx512");
  EXPECT_EQ(choose_isa(kSapphireRapids, "avx512").name, "avx512");
  EXPECT_EQ(choose_isa(kSapphireRapids, "avx2").name, "avx2");
}

TEST(IsaChoice, Avx512AndAmxNeedEveryExtensionAndItsState) {
  std::vector<Features> lacking = {without(&Features::leaf7_ecx, bit_AVX512VNNI)};
  for (const uint32_t bit :
       std::initializer_list<uint32_t>{bit_AVX512F, bit_AVX512DQ, bit_AVX512BW, bit_AVX512VL})
    lacking.push_back(without(&Features::leaf7_ebx, bit));
  for (const int state : {5, 6, 7}) lacking.push_back(without(&Features::xcr0, 1U << state));
  for (const Features& features : lacking) {
    EXPECT_EQ(choose_isa(features, "").name, "avx2");
    EXPECT_FALSE(has_amx(features));
  }
  for (const Features& features :
       {without(&Features::leaf1_ecx, bit_FMA), without(&Features::leaf1_ecx, bit_F16C),
        without(&Features::leaf7_ebx, bit_AVX2), without(&Features::xcr0, 1U << 2)}) {
    EXPECT_EQ(choose_isa(features, "").name, "scalar");
    EXPECT_FALSE(has_amx(features));
  }
}

TEST(IsaChoice, AmxNeedsTilesBf16AndTheirState) {
  EXPECT_TRUE(has_amx(kSapphireRapids));
  for (const Features& features :
       {without(&Features::leaf7_edx, kAmxBf16), without(&Features::leaf7_edx, kAmxTile),
        without(&Features::xcr0, 1U << 17), without(&Features::xcr0, 1U << 18)}) {
    EXPECT_FALSE(has_amx(features));
    EXPECT_EQ(choose_isa(features, "").name, "avx512");
  }
}

// A system without AMX refuses the request.
TEST(IsaChoice, AmxIsChosenExactlyIfTheSystemPermitsIt) {
  const std::string_view chosen = choose_isa(kSapphireRapids, "").name;
  uint64_t permitted = 0;
  ::syscall(SYS_arch_prctl, ARCH_GET_XCOMP_PERM, &permitted);
  EXPECT_EQ(chosen, (permitted >> 18 & 1) != 0 ? "amx" : "avx512");
}

TEST(IsaChoice, Avx512AgreesWithTheCompilersDetection) {
  const bool has_all = __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
                       __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  EXPECT_EQ(choose_isa(Features::detect(), "avx512").name == "avx512", has_all);
}
#elif defined(__aarch64__)
TEST(IsaChoice, NeonNeedsTheDotProductAndAllOfItsArchitecture) {
  constexpr uint64_t kNeeded[] = {HWCAP_FP,      HWCAP_ASIMD,    HWCAP_CRC32,
                                  HWCAP_ATOMICS, HWCAP_ASIMDRDM, HWCAP_ASIMDDP};
  uint64_t all = 0;
  for (const uint64_t bit : kNeeded) all |= bit;
  EXPECT_EQ(choose_isa({.hwcap = all}, "").name, "neon");
  EXPECT_EQ(choose_isa({.hwcap = all}, "scalar").name, "scalar");
  EXPECT_EQ(choose_isa({.hwcap = all}, "amx").name, "scalar");
  for (const uint64_t bit : kNeeded) EXPECT_EQ(choose_isa({.hwcap = ~bit}, "").name, "scalar") << bit;
}

TEST(IsaChoice, FollowsWhatTheSystemReports) {
  const bool has_dot_product = (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  EXPECT_EQ(choose_isa(Features::detect(), "").name, has_dot_product ? "neon" : "scalar");
}
#endif

}  // namespace
}  // namespace aprhost::cpu
