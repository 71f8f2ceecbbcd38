// What isa.hpp asks of the processor and the operating system.
#include "plugins/backends/cpu/isa.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace aprhost::cpu {

Features Features::detect() {
  Features features;
#if defined(__x86_64__)
  uint32_t eax = 0;
  uint32_t ebx = 0;
  uint32_t ecx = 0;
  uint32_t edx = 0;
  __get_cpuid(0, &eax, &ebx, &ecx, &edx);
  if (ebx == signature_INTEL_ebx) features.maker = kIntel;
  if (ebx == signature_AMD_ebx) features.maker = kAmd;
  __get_cpuid(1, &eax, &ebx, &features.leaf1_ecx, &edx);
  uint32_t last_subleaf = 0;
  __get_cpuid_count(7, 0, &last_subleaf, &features.leaf7_ebx, &features.leaf7_ecx, &features.leaf7_edx);
  if (last_subleaf >= 1) __get_cpuid_count(7, 1, &features.leaf7_1_eax, &ebx, &ecx, &edx);
  if ((features.leaf1_ecx & kOsxsave) != 0) {
    asm volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    features.xcr0 = uint64_t{edx} << 32 | eax;
  }
#elif defined(__aarch64__)
  features.hwcap = ::getauxval(AT_HWCAP);
  features.hwcap2 = ::getauxval(AT_HWCAP2);
  if ((features.hwcap & HWCAP_CPUID) != 0) {  // Linux answers for the register.
    uint64_t id = 0;
    asm volatile("mrs %0, MIDR_EL1" : "=r"(id));
    const uint64_t implementer = id >> 24 & 0xFF;
    if (implementer == 0x61) features.maker = kApple;
    if (implementer == 0x51) features.maker = kQualcomm;
  }
#endif
  return features;
}

bool request_tiles() {
#if defined(__x86_64__)
  // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, from Linux 5.16. Without leave, the first tile is a SIGILL.
  constexpr long kRequestPermission = 0x1023;
  constexpr long kTileData = 18;
  return ::syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

}  // namespace aprhost::cpu
