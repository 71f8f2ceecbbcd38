#include "plugins/backends/cpu/isa.hpp"

#include <algorithm>
#include <vector>

#include "aprhost/sdk/error.hpp"

#if defined(__x86_64__)
#define APRHOST_ON_X86(function) function
#else
#define APRHOST_ON_X86(function) nullptr
#endif
#if defined(__aarch64__)
#define APRHOST_ON_ARM(function) function
#else
#define APRHOST_ON_ARM(function) nullptr
#endif

namespace aprhost::cpu {
namespace {

// SSE3, SSSE3, FMA, SSE4.1, SSE4.2, POPCNT, XSAVE, AVX and F16C.
constexpr uint32_t kAvxAndOlder =
    1U << 0 | 1U << 9 | 1U << 12 | 1U << 19 | 1U << 20 | 1U << 23 | 1U << 26 | kOsxsave | 1U << 28 | 1U << 29;
constexpr uint32_t kAvx2 = 1U << 5;
constexpr uint64_t kYmmState = 0x6;
constexpr uint32_t kAvxVnni = 1U << 4;
// F, DQ, BW and VL.
constexpr uint32_t kAvx512 = kAvx2 | 1U << 16 | 1U << 17 | 1U << 30 | 1U << 31;
constexpr uint32_t kVnni = 1U << 11;
constexpr uint32_t kAvx512Bf16 = 1U << 5;
constexpr uint64_t kZmmState = kYmmState | 0xE0;
// BF16 and TILE.
constexpr uint32_t kAmx = 1U << 22 | 1U << 24;
constexpr uint64_t kTileState = kZmmState | 0x60000;
// FP and ASIMD.
constexpr uint64_t kArmVectors = 1U << 0 | 1U << 1;
// The rest of Armv8.2 as compilers use it (CRC32, ATOMICS and ASIMDRDM), and ASIMDDP.
constexpr uint64_t kArmDotProduct = kArmVectors | 1U << 7 | 1U << 8 | 1U << 12 | 1U << 20;
constexpr uint64_t kI8mm = 1U << 13;

constexpr Isa kInstructionSets[] = {
    {.name = "amx",
     .fallback = "zen",
     .needs = {.leaf1_ecx = kAvxAndOlder,
               .leaf7_ebx = kAvx512,
               .leaf7_ecx = kVnni,
               .leaf7_edx = kAmx,
               .xcr0 = kTileState},
     .kernels = APRHOST_ON_X86(amx::kernels),
     .enable = request_tiles,
     .direct_kernels = APRHOST_ON_X86(avx512::direct_kernels)},
    {.name = "zen",
     .fallback = "avx512bf16",
     .needs = {.leaf1_ecx = kAvxAndOlder,
               .leaf7_ebx = kAvx512,
               .leaf7_ecx = kVnni,
               .xcr0 = kZmmState,
               .leaf7_1_eax = kAvx512Bf16,
               .maker = kAmd},
     .kernels = APRHOST_ON_X86(zen::kernels),
     .direct_kernels = APRHOST_ON_X86(avx512::direct_kernels)},
    // On Intel's cores, vdpbf16ps multiplies no more numbers in a cycle than an FMA does.
    {.name = "avx512bf16",
     .fallback = "avx512",
     .needs = {.leaf1_ecx = kAvxAndOlder,
               .leaf7_ebx = kAvx512,
               .leaf7_ecx = kVnni,
               .xcr0 = kZmmState,
               .leaf7_1_eax = kAvx512Bf16},
     .kernels = APRHOST_ON_X86(avx512bf16::kernels),
     .slower_on = kIntel,
     .direct_kernels = APRHOST_ON_X86(avx512::direct_kernels)},
    {.name = "avx512",
     .fallback = "avxvnni",
     .needs = {.leaf1_ecx = kAvxAndOlder, .leaf7_ebx = kAvx512, .leaf7_ecx = kVnni, .xcr0 = kZmmState},
     .kernels = APRHOST_ON_X86(avx512::kernels),
     .direct_kernels = APRHOST_ON_X86(avx512::direct_kernels)},
    {.name = "avxvnni",
     .fallback = "avx2",
     .needs = {.leaf1_ecx = kAvxAndOlder, .leaf7_ebx = kAvx2, .xcr0 = kYmmState, .leaf7_1_eax = kAvxVnni},
     .kernels = APRHOST_ON_X86(avxvnni::kernels)},
    {.name = "avx2",
     .fallback = "scalar",
     .needs = {.leaf1_ecx = kAvxAndOlder, .leaf7_ebx = kAvx2, .xcr0 = kYmmState},
     .kernels = APRHOST_ON_X86(avx2::kernels)},
    // On Apple's and Qualcomm's own cores, smmla multiplies no more numbers in a cycle than sdot does.
    {.name = "i8mm",
     .fallback = "neon",
     .needs = {.hwcap = kArmDotProduct, .hwcap2 = kI8mm},
     .kernels = APRHOST_ON_ARM(i8mm::kernels),
     .slower_on = kApple | kQualcomm},
    {.name = "neon",
     .fallback = "armv8",
     .needs = {.hwcap = kArmDotProduct},
     .kernels = APRHOST_ON_ARM(neon::kernels)},
    {.name = "armv8",
     .fallback = "scalar",
     .needs = {.hwcap = kArmVectors},
     .kernels = APRHOST_ON_ARM(armv8::kernels)},
    {.name = "scalar", .kernels = scalar::kernels},
};

const Isa& named(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Isa& isa : kInstructionSets) {
    if (isa.name == name) return isa;
    names.push_back(isa.name);
  }
  sdk::fail(sdk::Status::kBadArgument, "'", name, "' is not one of ", sdk::join(names));
}

bool can_run(const Isa& isa, const Features& features) {
  return isa.kernels != nullptr && features.includes(isa.needs) && (isa.enable == nullptr || isa.enable());
}

}  // namespace

bool Features::includes(const Features& needed) const {
  return ((needed.leaf1_ecx & ~leaf1_ecx) | (needed.leaf7_ebx & ~leaf7_ebx) |
          (needed.leaf7_ecx & ~leaf7_ecx) | (needed.leaf7_edx & ~leaf7_edx) | (needed.xcr0 & ~xcr0) |
          (needed.leaf7_1_eax & ~leaf7_1_eax) | (needed.hwcap & ~hwcap) | (needed.hwcap2 & ~hwcap2) |
          (needed.maker & ~maker)) == 0;
}

std::span<const Isa> instruction_sets() { return kInstructionSets; }

const Isa& choose_isa(const Features& features, std::string_view cap) {
  const auto suits = [&](const Isa& isa) {
    return (isa.name == cap || (isa.slower_on & features.maker) == 0) && can_run(isa, features);
  };
  if (cap.empty()) return *std::ranges::find_if(kInstructionSets, suits);
  const Isa* isa = &named(cap);
  while (!suits(*isa)) isa = &named(isa->fallback);
  return *isa;
}

}  // namespace aprhost::cpu
