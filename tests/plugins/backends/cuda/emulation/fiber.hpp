// A stack of its own, and a switch between stacks that AddressSanitizer is told about.
#pragma once

#include <ucontext.h>

#include <cstddef>

namespace aprhost::emulation {

// A fiber that was never started stands for the thread that switches away from it.
class Fiber {
 public:
  Fiber() = default;
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  // The next switch to it calls `body`, which never returns. What it was running is dropped.
  void start(void (*body)());
  // For the running fiber. Returns when another switches back.
  void switch_to(Fiber& next);

 private:
  static void enter();
  void arrive();

  std::byte* mapping_ = nullptr;
  void (*body_)() = nullptr;
  // For the sanitizer.
  const void* stack_bottom_ = nullptr;
  size_t stack_bytes_ = 0;
  void* fake_stack_ = nullptr;
#ifdef __x86_64__
  void* stack_pointer_ = nullptr;
#else
  ucontext_t context_ = {};
#endif
};

}  // namespace aprhost::emulation
