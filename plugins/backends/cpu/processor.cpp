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
