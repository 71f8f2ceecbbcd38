// Runs a kernel: block after block, warp after warp up to a barrier, and lane after lane up to an instruction
// of the whole warp. Each thread is a fiber. Lanes, warps and blocks run forwards in some blocks and launches
// and backwards in others, so code that depends on their order goes wrong.
#pragma once

#include <cuda_runtime.h>

#include <string>

namespace aprhost::emulation {

constexpr unsigned kWarpLanes = 32;

struct Grid {
  dim3 blocks;
  unsigned block_threads;
  size_t shared_bytes;
  bool overlaps;  // Then every thread has to await its inputs.
  std::function<void()> thread;
};

// Returns what the kernel did wrong, or nothing. [one thread at a time]
std::string run(const Grid& grid);

// The instructions of whole warps that all kernels have executed so far.
int64_t instruction_count();

// One lane's registers in an instruction of the whole warp.
struct Operands {
  uint32_t a[4];
  uint32_t b[2];
  uint32_t c[4];
};
using Instruction = void (*)(Operands (&lanes)[kWarpLanes]);

// These are for the running thread.
Operands& operands();
// Returns when all lanes have come, and `instruction` has run once.
void execute(Instruction instruction, int line);
// Ends the kernel, and does not return.
void trap(const char* problem, int line);

}  // namespace aprhost::emulation
