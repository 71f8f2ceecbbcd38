#include "plugins/backends/cpu/isa.hpp"

#include <algorithm>
#include <vector>

#include "aprhost/sdk/error.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#define APRHOST_ON_X86(function) function
#else
#define APRHOST_ON_X86(function) nullptr
#endif
#if defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace aprhost::cpu {
namespace {

constexpr uint32_t kOsxsave = 1U << 27;
// SSE3, SSSE3, FMA, SSE4.1, SSE4.2, POPCNT, XSAVE, AVX and F16C.
constexpr uint32_t kAvxAndOlder =
    1U << 0 | 1U << 9 | 1U << 12 | 1U << 19 | 1U << 20 | 1U << 23 | 1U << 26 | kOsxsave | 1U << 28 | 1U << 29;
constexpr uint32_t kAvx2 = 1U << 5;
constexpr uint64_t kYmmState = 0x6;

constexpr Isa kInstructionSets[] = {
    {.name = "amx", .fallback = "avx512"},
    {.name = "avx512", .fallback = "avx2"},
    {.name = "avx2",
     .fallback = "scalar",
     .needs = {.leaf1_ecx = kAvxAndOlder, .leaf7_ebx = kAvx2, .xcr0 = kYmmState},
     .kernels = APRHOST_ON_X86(avx2::kernels)},
    {.name = "neon", .fallback = "scalar"},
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

Features Features::detect() {
  Features features;
#if defined(__x86_64__)
  uint32_t eax = 0;
  uint32_t ebx = 0;
  uint32_t edx = 0;
  __get_cpuid(1, &eax, &ebx, &features.leaf1_ecx, &edx);
  __get_cpuid_count(7, 0, &eax, &features.leaf7_ebx, &features.leaf7_ecx, &features.leaf7_edx);
  if ((features.leaf1_ecx & kOsxsave) != 0) {
    asm volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    features.xcr0 = uint64_t{edx} << 32 | eax;
  }
#elif defined(__aarch64__)
  features.hwcap = ::getauxval(AT_HWCAP);
#endif
  return features;
}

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
