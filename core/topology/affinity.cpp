#include "core/topology/affinity.hpp"

#include <sched.h>

#include <utility>

namespace aprhost::core {

// Like a cpu_set_t, a bitset is an array of unsigned longs with the low bits first.
ProcessorSet allowed_processors() {
  ProcessorSet allowed;
  ::sched_getaffinity(0, sizeof allowed, reinterpret_cast<cpu_set_t*>(&allowed));
  return allowed;
}

void Pin::set(const ProcessorSet* processors) {
  if (std::exchange(wanted_, processors) == processors) return;
  const ProcessorSet current = allowed_processors();
  if (current != applied_) given_ = current;
  applied_ = processors != nullptr && (given_ & *processors).any() ? given_ & *processors : given_;
  if (applied_ == current) return;
  if (::sched_setaffinity(0, sizeof applied_, reinterpret_cast<cpu_set_t*>(&applied_)) != 0)
    applied_ = current;
}

void move_to(const ProcessorSet& processors) {
  const int current = ::sched_getcpu();
  if (current < 0 || processors[current]) return;
  Pin pin;
  pin.set(&processors);
  pin.set(nullptr);
}

}  // namespace aprhost::core
