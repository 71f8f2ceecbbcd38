// Replaces the CPU backend's file of this name: a processor that can run the emulation has everything.
#include "plugins/backends/cpu/isa.hpp"

namespace aprhost::cpu {

Features Features::detect() {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return {};
  return {.leaf1_ecx = ~0U,
          .leaf7_ebx = ~0U,
          .leaf7_ecx = ~0U,
          .leaf7_edx = ~0U,
          .xcr0 = ~0U,
          .leaf7_1_eax = ~0U,
          .maker = kAmd};
}

bool request_tiles() { return true; }

}  // namespace aprhost::cpu
