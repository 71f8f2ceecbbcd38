// A machine of which nothing is known, as when hwloc fails. The real one needs that library.
#include "core/topology/machine.hpp"

namespace aprhost::core {

const Machine& Machine::get() {
  static const Machine machine;
  return machine;
}

Machine::Machine() = default;

void Machine::place(std::span<std::byte>, std::span<const int>) const {}

}  // namespace aprhost::core
