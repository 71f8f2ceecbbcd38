// Which logical processors the calling thread may run on.
#pragma once

#include <bitset>

namespace aprhost::core {

// By the operating system's numbers. No Linux has more.
using ProcessorSet = std::bitset<8192>;

ProcessorSet allowed_processors();

// Narrows one thread's affinity, but never past the mask that it was given: at its start, or from outside
// since then. If the system refuses, the thread runs where it did.
class Pin {
 public:
  // Null gives the thread its whole mask back. The set must stay as it is.
  void set(const ProcessorSet* processors);

 private:
  const ProcessorSet* wanted_ = nullptr;
  ProcessorSet given_;
  ProcessorSet applied_;
};

// Moves the calling thread there, if it may run there, and leaves its affinity as it was. That takes no
// system call if it is there already, which is where the scheduler leaves it while all other cores are busy.
void move_to(const ProcessorSet& processors);

}  // namespace aprhost::core
