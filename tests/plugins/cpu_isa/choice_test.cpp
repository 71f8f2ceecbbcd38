// Choosing the later instruction sets, for processors that this machine is not. The bits are the system
// headers'.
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
constexpr uint32_t kVnniAndBf16 = bit_AVXVNNI | bit_AVX512BF16;
constexpr Features kZen4 = {0x7EFA320B,     0xF1BF97A9, 0x00415FDE, 0x10000010, 0x2E7,
                            bit_AVX512BF16, 0,          0,          kAmd};
constexpr Features kSapphireRapids = {0x7FFEFBFF,   0xF3BFBFFB, 0xBB417FEE, 0xFFDD4430, 0x602E7,
                                      kVnniAndBf16, 0,          0,          kIntel};
constexpr Features kAlderLake = {0x7FFAFBFF,  0x239CA7EB, 0x98C007AC, 0xFC1CC410, 0x207,
                                 bit_AVXVNNI, 0,          0,          kIntel};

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
  EXPECT_EQ(choose_isa(kZen4, "avx512").name, "avx512");
  EXPECT_EQ(choose_isa(kSapphireRapids, "avx512").name, "avx512");
  EXPECT_EQ(choose_isa(kSapphireRapids, "avx2").name, "avx2");
}

TEST(IsaChoice, AvxVnniIsApartFromThatOfAvx512) {
  for (const char* cap : {"", "amx", "avx512", "avxvnni"})
    EXPECT_EQ(choose_isa(kAlderLake, cap).name, "avxvnni") << cap;
  EXPECT_EQ(choose_isa(kAlderLake, "avx2").name, "avx2");
  EXPECT_EQ(choose_isa(kSapphireRapids, "avxvnni").name, "avxvnni");
  EXPECT_EQ(choose_isa(kCascadeLake, "avxvnni").name, "avx2");
  EXPECT_EQ(choose_isa(kZen4, "avxvnni").name, "avx2");
}

TEST(IsaChoice, ZenRunsOnlyOnAmd) {
  for (const char* cap : {"", "amx", "zen"}) EXPECT_EQ(choose_isa(kZen4, cap).name, "zen") << cap;
  EXPECT_EQ(choose_isa(kZen4, "avx512bf16").name, "avx512bf16");
  EXPECT_EQ(choose_isa(kSapphireRapids, "zen").name, "avx512");
}

TEST(IsaChoice, Avx512Bf16RunsOnIntelOnlyIfItIsNamed) {
  const Features without_tiles = without(&Features::leaf7_edx, kAmxTile);
  EXPECT_EQ(choose_isa(without_tiles, "").name, "avx512");
  EXPECT_EQ(choose_isa(without_tiles, "amx").name, "avx512");
  EXPECT_EQ(choose_isa(without_tiles, "avx512bf16").name, "avx512bf16");
  EXPECT_EQ(choose_isa(without(&Features::leaf7_1_eax, bit_AVX512BF16), "avx512bf16").name, "avx512");
}

TEST(IsaChoice, Avx512AndAmxNeedEveryExtensionAndItsState) {
  std::vector<Features> lacking = {without(&Features::leaf7_ecx, bit_AVX512VNNI)};
  for (const uint32_t bit :
       std::initializer_list<uint32_t>{bit_AVX512F, bit_AVX512DQ, bit_AVX512BW, bit_AVX512VL})
    lacking.push_back(without(&Features::leaf7_ebx, bit));
  for (const int state : {5, 6, 7}) lacking.push_back(without(&Features::xcr0, 1U << state));
  for (const Features& features : lacking) {
    EXPECT_EQ(choose_isa(features, "").name, "avxvnni");
    EXPECT_EQ(choose_isa(features, "avx512bf16").name, "avxvnni");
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
  EXPECT_EQ(choose_isa(Features::detect(), "avx512bf16").name == "avx512bf16",
            has_all && __builtin_cpu_supports("avx512bf16"));
  EXPECT_EQ(Features::detect().maker, __builtin_cpu_is("intel") ? kIntel
                                      : __builtin_cpu_is("amd") ? kAmd
                                                                : 0);
}

#if !defined(__clang__)  // Clang 14 does not know the name.
TEST(IsaChoice, AvxVnniAgreesWithTheCompilersDetection) {
  EXPECT_EQ(choose_isa(Features::detect(), "avxvnni").name == "avxvnni",
            __builtin_cpu_supports("avxvnni") != 0);
}
#endif
#elif defined(__aarch64__)
TEST(IsaChoice, NeonNeedsTheDotProductAndAllOfItsArchitecture) {
  constexpr uint64_t kNeeded[] = {HWCAP_FP,      HWCAP_ASIMD,    HWCAP_CRC32,
                                  HWCAP_ATOMICS, HWCAP_ASIMDRDM, HWCAP_ASIMDDP};
  uint64_t all = 0;
  for (const uint64_t bit : kNeeded) all |= bit;
  EXPECT_EQ(choose_isa({.hwcap = all}, "").name, "neon");
  EXPECT_EQ(choose_isa({.hwcap = all}, "scalar").name, "scalar");
  EXPECT_EQ(choose_isa({.hwcap = all}, "amx").name, "scalar");
  EXPECT_EQ(choose_isa({.hwcap = all}, "armv8").name, "armv8");
  for (const uint64_t bit : kNeeded) {
    const bool has_vectors = bit != HWCAP_FP && bit != HWCAP_ASIMD;
    for (const char* cap : {"", "i8mm", "neon"})
      EXPECT_EQ(choose_isa({.hwcap = ~bit, .hwcap2 = ~0UL}, cap).name, has_vectors ? "armv8" : "scalar")
          << bit;
  }
}

TEST(IsaChoice, I8mmRunsOnAppleAndQualcommOnlyIfItIsNamed) {
  EXPECT_EQ(choose_isa({.hwcap = ~0UL, .hwcap2 = HWCAP2_I8MM}, "").name, "i8mm");
  EXPECT_EQ(choose_isa({.hwcap = ~0UL, .hwcap2 = HWCAP2_I8MM}, "neon").name, "neon");
  EXPECT_EQ(choose_isa({.hwcap = ~0UL, .hwcap2 = ~uint64_t{HWCAP2_I8MM}}, "i8mm").name, "neon");
  for (const uint32_t maker : {kApple, kQualcomm}) {
    const Features features = {.hwcap = ~0UL, .hwcap2 = ~0UL, .maker = maker};
    EXPECT_EQ(choose_isa(features, "").name, "neon");
    EXPECT_EQ(choose_isa(features, "i8mm").name, "i8mm");
  }
}

TEST(IsaChoice, FollowsWhatTheSystemReports) {
  const bool has_dot_product = (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  const bool has_i8mm = (::getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
  EXPECT_EQ(choose_isa(Features::detect(), "i8mm").name, has_i8mm          ? "i8mm"
                                                         : has_dot_product ? "neon"
                                                                           : "armv8");
}

#if defined(APRHOST_UNDER_QEMU)  // Which runs this as an M2.
TEST(IsaMaker, AppleIsRecognised) {
  EXPECT_EQ(Features::detect().maker, kApple);
  EXPECT_EQ(choose_isa(Features::detect(), "").name, "neon");
}
#endif
#endif

}  // namespace
}  // namespace aprhost::cpu
