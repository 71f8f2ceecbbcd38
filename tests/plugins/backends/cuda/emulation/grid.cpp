#include "tests/plugins/backends/cuda/emulation/grid.hpp"

#include <memory>
#include <vector>

#include "aprhost/sdk/error.hpp"
#include "tests/plugins/backends/cuda/emulation/fiber.hpp"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace aprhost::emulation {
namespace {

constexpr unsigned kMostThreads = 1024;

// Where a thread stands: at an instruction, at a barrier (no instruction), or at its end (no line either).
struct Stop {
  Instruction instruction;
  int line;
};

struct Copy {
  void* to;
  uint4 value;
  size_t bytes;
  unsigned group;
};

struct Machine {
  const Grid* grid;
  Fiber host;
  Fiber threads[kMostThreads];
  unsigned started_count;
  Operands lanes[kWarpLanes];
  std::byte* shared;
  bool has_awaited[kMostThreads];
  std::vector<Copy> copies[kMostThreads];
  unsigned group_counts[kMostThreads];

  unsigned launch_count;
  int64_t instruction_count;
  bool backwards;
  unsigned turn;  // Counts the block's threads in the order in which they run.
  Stop warp_stop;
  int block_line;
  const char* problem;
  int problem_line;
} machine;

// Makes a thread the running one, and gives its fiber.
Fiber& select(unsigned turn) {
  machine.turn = turn;
  threadIdx.x = machine.backwards ? blockDim.x - 1 - turn : turn;
  return machine.threads[threadIdx.x];
}

void stop_at(Stop stop) {
  Fiber& self = machine.threads[threadIdx.x];
  const unsigned turn = machine.turn;
  if (turn % kWarpLanes == 0) machine.warp_stop = stop;
  if (stop.instruction != machine.warp_stop.instruction || stop.line != machine.warp_stop.line) {
    trap("the lanes of a warp part ways", stop.line != 0 ? stop.line : machine.warp_stop.line);
  }
  if (turn % kWarpLanes != kWarpLanes - 1) return self.switch_to(select(turn + 1));
  if (stop.instruction != nullptr) {
    stop.instruction(machine.lanes);
    ++machine.instruction_count;
    return self.switch_to(select(turn + 1 - kWarpLanes));
  }
  if (turn < kWarpLanes) machine.block_line = stop.line;
  if (stop.line != machine.block_line) {
    trap("not all warps reach a barrier", stop.line != 0 ? stop.line : machine.block_line);
  }
  if (turn + 1 != blockDim.x) return self.switch_to(select(turn + 1));
  self.switch_to(stop.line != 0 ? select(0) : machine.host);
}

void run_threads() {
  for (;;) {
    machine.has_awaited[threadIdx.x] = false;
    machine.copies[threadIdx.x].clear();
    machine.group_counts[threadIdx.x] = 0;
    machine.grid->thread();
    if (machine.grid->overlaps && !machine.has_awaited[threadIdx.x])
      trap("a thread never awaits its inputs", 0);
    stop_at({nullptr, 0});
  }
}

void shuffle(Operands (&lanes)[kWarpLanes]) {
  for (unsigned lane = 0; lane < kWarpLanes; ++lane) {
    const Operands& source = lanes[lane ^ lanes[lane].b[0]];
    lanes[lane].c[0] = source.a[0];
    lanes[lane].c[1] = source.a[1];
  }
}

}  // namespace

std::string run(const Grid& grid) {
  machine.grid = &grid;
  machine.problem = nullptr;
  gridDim = grid.blocks;
  blockDim = grid.block_threads;
  threadIdx = {0, 0, 0};
  for (; machine.started_count < grid.block_threads; ++machine.started_count) {
    machine.threads[machine.started_count].start(run_threads);
  }
  const auto shared = std::make_unique<std::byte[]>(grid.shared_bytes);
  machine.shared = shared.get();
  // Irregular, so that a kernel that comes every other launch sees both orders too.
  const unsigned order = std::popcount(machine.launch_count++);
  const size_t count = size_t{gridDim.x} * gridDim.y * gridDim.z;
  for (size_t i = 0; i < count && machine.problem == nullptr; ++i) {
    const size_t block = order % 2 != 0 ? count - 1 - i : i;
    blockIdx = dim3(block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y);
    machine.backwards = (order + i) % 2 != 0;
    std::memset(machine.shared, 0xFF, grid.shared_bytes);  // NaNs of every width.
    machine.host.switch_to(select(0));
  }
  if (machine.problem == nullptr) return {};
  machine.started_count = 0;
  return sdk::concat(machine.problem, " (line ", machine.problem_line, ", block ", blockIdx.x, ", thread ",
                     threadIdx.x, ")");
}

int64_t instruction_count() { return machine.instruction_count; }

Operands& operands() { return machine.lanes[threadIdx.x % kWarpLanes]; }

void execute(Instruction instruction, int line) { stop_at({instruction, line}); }

void trap(const char* problem, int line) {
  machine.problem = problem;
  machine.problem_line = line;
  machine.threads[threadIdx.x].switch_to(machine.host);
}

uint64_t shuffle_xor(unsigned mask, uint64_t value, unsigned lane_mask, int line) {
  if (mask != 0xFFFFFFFF || lane_mask >= kWarpLanes) trap("a shuffle is not among the 32 lanes", line);
  Operands& mine = operands();
  mine.a[0] = value;
  mine.a[1] = value >> 32;
  mine.b[0] = lane_mask;
  execute(shuffle, line);
  return uint64_t{mine.c[1]} << 32 | mine.c[0];
}

}  // namespace aprhost::emulation

void __syncthreads(int line) { aprhost::emulation::stop_at({nullptr, line}); }

std::byte* aprhost::cuda::ptx::shared_memory() { return emulation::machine.shared; }

void aprhost::cuda::ptx::await_inputs() { emulation::machine.has_awaited[threadIdx.x] = true; }

void aprhost::cuda::ptx::queue_copy(void* to, uint4 value, size_t bytes) {
  emulation::machine.copies[threadIdx.x].push_back(
      {to, value, bytes, emulation::machine.group_counts[threadIdx.x]});
}

void aprhost::cuda::ptx::commit_copies() { ++emulation::machine.group_counts[threadIdx.x]; }

void aprhost::cuda::ptx::await_groups(uint32_t pending) {
  auto& copies = emulation::machine.copies[threadIdx.x];
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group + pending < emulation::machine.group_counts[threadIdx.x]; ++copy)
    std::memcpy(copy->to, &copy->value, copy->bytes);
  copies.erase(copies.begin(), copy);
}

void aprhost::cuda::ptx::await_copies() {
  commit_copies();
  await_groups(0);
}
