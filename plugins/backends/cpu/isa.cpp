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
// F, DQ, BW and VL.
constexpr uint32_t kAvx512 = kAvx2 | 1U << 16 | 1U << 17 | 1U << 30 | 1U << 31;
constexpr uint32_t kVnni = 1U << 11;
constexpr uint64_t kZmmState = kYmmState | 0xE0;
// BF16 and TILE.
constexpr uint32_t kAmx = 1U << 22 | 1U << 24;
constexpr uint64_t kTileState = kZmmState | 0x60000;
// Armv8.2 as compilers use it (FP, ASIMD, CRC32, ATOMICS and ASIMDRDM), and ASIMDDP.
constexpr uint64_t kArmDotProduct = 1U << 0 | 1U << 1 | 1U << 7 | 1U << 8 | 1U << 12 | 1U << 20;

constexpr Isa kInstructionSets[] = {
    {.name = "amx",
     .fallback = "avx512",
     .needs = {.leaf1_ecx = kAvxAndOlder,
               .leaf7_ebx = kAvx512,
               .leaf7_ecx = kVnni,
               .leaf7_edx = kAmx,
               .xcr0 = kTileState},
     .kernels = APRHOST_ON_X86(amx::kernels),
     .enable = request_tiles},
    {.name = "avx512",
     .fallback = "avx2",
     .needs = {.leaf1_ecx = kAvxAndOlder, .leaf7_ebx = kAvx512, .leaf7_ecx = kVnni, .xcr0 = kZmmState},
     .kernels = APRHOST_ON_X86(avx512::kernels)},
    {.name = "avx2",
     .fallback = "scalar",
     .needs = {.leaf1_ecx = kAvxAndOlder, .leaf7_ebx = kAvx2, .xcr0 = kYmmState},
     .kernels = APRHOST_ON_X86(avx2::kernels)},
    {.name = "neon",
     .fallback = "scalar",
     .needs = {.hwcap = kArmDotProduct},
     .kernels = APRHOST_ON_ARM(neon::kernels)},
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
          (needed.hwcap & ~hwcap)) == 0;
}

std::span<const Isa> instruction_sets() { return kInstructionSets; }

const Isa& choose_isa(const Features& features, std::string_view cap) {
  if (cap.empty())
    return *std::ranges::find_if(kInstructionSets, [&](const Isa& isa) { return can_run(isa, features); });
  const Isa* isa = &named(cap);
  while (!can_run(*isa, features)) isa = &named(isa->fallback);
  return *isa;
}

}  // namespace aprhost::cpu
