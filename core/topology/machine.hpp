// The machine's cores and NUMA nodes, from hwloc.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "core/topology/affinity.hpp"

struct hwloc_topology;

namespace aprhost::core {

struct Core {
  static constexpr int kNoNode = -1;

  ProcessorSet processors;  // Its SMT siblings.
  int node = kNoNode;       // The nearest memory, by the operating system's number.
  bool has_l3 = false;
  // Zero where Linux does not say. It gives the fastest core a capacity of 1,024.
  unsigned capacity = 0;
  unsigned most_megahertz = 0;
};

// Immutable.
class Machine {
 public:
  // Read on first use and never destroyed.
  static const Machine& get();
  // Starts that on another thread, since it takes some twenty system calls for each logical processor.
  static void read_ahead();

  // hwloc's environment variables can make it describe another machine.
  Machine();

  // All of them, whatever this process may use. Empty if hwloc fails.
  const std::vector<Core>& cores() const { return cores_; }

  // Asks that these pages, once they are touched, come from one node, or from several in turn. A node that is
  // full leaves them to another. If the user has set a memory policy, as numactl does, that stands.
  void place(std::span<std::byte> pages, std::span<const int> nodes) const;

 private:
  std::shared_ptr<hwloc_topology> topology_;
  std::vector<Core> cores_;
};

}  // namespace aprhost::core
