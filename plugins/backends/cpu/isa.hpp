// Choosing an instruction set. Built with the baseline's flags.
#pragma once

#include <span>
#include <string_view>

#include "plugins/backends/cpu/direct.hpp"

namespace aprhost::cpu {

constexpr uint32_t kOsxsave = 1U << 27;  // In `leaf1_ecx`: XCR0 can be read.

// Who made a processor, as bits. Other makers are zero.
constexpr uint32_t kIntel = 1;
constexpr uint32_t kAmd = 2;
constexpr uint32_t kApple = 4;
constexpr uint32_t kQualcomm = 8;

// What the processor and the operating system report. Zero where it does not apply.
struct Features {
  uint32_t leaf1_ecx = 0;  // CPUID
  uint32_t leaf7_ebx = 0;
  uint32_t leaf7_ecx = 0;
  uint32_t leaf7_edx = 0;
  uint64_t xcr0 = 0;         // The register state that the system saves.
  uint32_t leaf7_1_eax = 0;  // Subleaf 1.
  uint64_t hwcap = 0;        // AT_HWCAP and AT_HWCAP2 on Arm.
  uint64_t hwcap2 = 0;
  uint32_t maker = 0;

  static Features detect();
  bool includes(const Features& needed) const;
};

// Asks the system to let all threads of this process use AMX, and tells if it does.
bool request_tiles();

struct Isa {
  std::string_view name;
  std::string_view fallback;          // The next best.
  Features needs;                     // Every extension that its files are compiled with.
  Kernels (*kernels)();               // Null if this build lacks it.
  bool (*enable)();                   // If set: asks the system for permission, and tells if it was given.
  uint32_t slower_on;                 // The makers whose processors are quicker with the fallback.
  DirectKernels (*direct_kernels)();  // Null if it has none.
};

// The best of each architecture first.
std::span<const Isa> instruction_sets();

// The best that `features` allow, and no better than `cap` unless that is empty. A set that is slower on this
// processor is chosen only if it is the cap. Throws for an unknown cap.
const Isa& choose_isa(const Features& features, std::string_view cap);

}  // namespace aprhost::cpu
