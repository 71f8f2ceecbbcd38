#include "tests/plugins/backends/cuda/emulation/fiber.hpp"

#include <sys/mman.h>

#include <cstdint>
#include <new>

#if defined(__SANITIZE_ADDRESS__)
#define APRHOST_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define APRHOST_ASAN
#endif
#endif
#ifdef APRHOST_ASAN
#include <sanitizer/asan_interface.h>
#endif

#ifdef __x86_64__
// swapcontext makes a system call, and a test switches some hundred million times.
extern "C" void aprhost_switch_stack(void** from, void* to);
asm(R"(
  .pushsection .text
  .type aprhost_switch_stack, @function
aprhost_switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
#endif

namespace aprhost::emulation {
namespace {

constexpr size_t kGuardBytes = 64 << 10;
constexpr size_t kStackBytes = 256 << 10;

// The two ends of the switch that is under way.
Fiber* leaving = nullptr;
Fiber* arriving = nullptr;

}  // namespace

Fiber::~Fiber() {
  if (mapping_ != nullptr) ::munmap(mapping_, kGuardBytes + kStackBytes);
}

void Fiber::start(void (*body)()) {
  if (mapping_ == nullptr) {
    void* mapping = ::mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED || ::mprotect(mapping, kGuardBytes, PROT_NONE) != 0) throw std::bad_alloc();
    mapping_ = static_cast<std::byte*>(mapping);
  }
  body_ = body;
  fake_stack_ = nullptr;
  std::byte* bottom = mapping_ + kGuardBytes;
  stack_bottom_ = bottom;
  // The tops differ, or all of them would compete for the same few sets of the cache.
  stack_bytes_ = kStackBytes - reinterpret_cast<uintptr_t>(this) / sizeof(Fiber) % 61 * 1088;
#ifdef APRHOST_ASAN
  __asan_unpoison_memory_region(bottom, kStackBytes);
#endif
#ifdef __x86_64__
  // Six registers, where to return to, and the empty return address of `enter`.
  void** frame = reinterpret_cast<void**>(bottom + stack_bytes_) - 8;
  for (int i = 0; i < 8; ++i) frame[i] = i == 6 ? reinterpret_cast<void*>(enter) : nullptr;
  stack_pointer_ = frame;
#else
  ::getcontext(&context_);
  context_.uc_stack.ss_sp = bottom;
  context_.uc_stack.ss_size = stack_bytes_;
  ::makecontext(&context_, enter, 0);
#endif
}

void Fiber::enter() {
  arriving->arrive();
  arriving->body_();
}

void Fiber::switch_to(Fiber& next) {
  if (&next == this) return;
  leaving = this;
  arriving = &next;
#ifdef APRHOST_ASAN
  __sanitizer_start_switch_fiber(&fake_stack_, next.stack_bottom_, next.stack_bytes_);
#endif
#ifdef __x86_64__
  aprhost_switch_stack(&stack_pointer_, next.stack_pointer_);
#else
  ::swapcontext(&context_, &next.context_);
#endif
  arrive();
}

void Fiber::arrive() {
#ifdef APRHOST_ASAN
  __sanitizer_finish_switch_fiber(fake_stack_, &leaving->stack_bottom_, &leaving->stack_bytes_);
#endif
}

}  // namespace aprhost::emulation
