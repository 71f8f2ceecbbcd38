#include "mapping_guard.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <mutex>

namespace aprhost::sdk {

// The handler may walk the list at any time, so slots are used again and never freed.
struct MappingGuard::Slot {
  std::atomic<uintptr_t> begin = 0;
  std::atomic<uintptr_t> end = 0;  // Zero while the slot is free. It is set last and cleared first.
  std::atomic<bool> has_lost_pages = false;
  Slot* next = nullptr;
};

namespace {

std::mutex slots_mutex;  // Not for the handler.
std::atomic<MappingGuard::Slot*> first_slot = nullptr;
struct sigaction earlier_action;
uintptr_t page_mask = 0;

bool replace_with_zeros(uintptr_t address) {
  for (MappingGuard::Slot* slot = first_slot; slot != nullptr; slot = slot->next) {
    const uintptr_t end = slot->end;
    if (address >= end || address < slot->begin || end != slot->end) continue;
    slot->has_lost_pages = true;
    const uintptr_t page = address & page_mask;
    return ::mmap(reinterpret_cast<void*>(page), end - page, PROT_READ,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) != MAP_FAILED;
  }
  return false;
}

void on_bus_error(int number, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  const bool is_fault = info->si_code > 0;  // Otherwise a process has sent it.
  const bool is_handled = is_fault && replace_with_zeros(reinterpret_cast<uintptr_t>(info->si_addr));
  errno = saved_errno;
  if (is_handled || (!is_fault && earlier_action.sa_handler == SIG_IGN)) return;
  if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN) {
    std::signal(number, SIG_DFL);
    std::raise(number);
    return;
  }
  // Such a handler counts on the next SIGBUS to end the process.
  if ((earlier_action.sa_flags & SA_RESETHAND) != 0) std::signal(number, SIG_DFL);
  if ((earlier_action.sa_flags & SA_SIGINFO) != 0) {
    earlier_action.sa_sigaction(number, info, context);
  } else {
    earlier_action.sa_handler(number);
  }
}

void install_handler() {
  page_mask = -static_cast<uintptr_t>(::sysconf(_SC_PAGESIZE));
  struct sigaction action {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  ::sigaction(SIGBUS, &action, &earlier_action);
}

}  // namespace

MappingGuard::MappingGuard(std::string_view mapping) {
  const std::lock_guard lock(slots_mutex);
  if (first_slot == nullptr) install_handler();
  slot_ = first_slot;
  while (slot_ != nullptr && slot_->end != 0) slot_ = slot_->next;
  if (slot_ == nullptr) first_slot = slot_ = new Slot{.next = first_slot};
  slot_->has_lost_pages = false;
  slot_->begin = reinterpret_cast<uintptr_t>(mapping.data());
  slot_->end = slot_->begin + mapping.size();
}

MappingGuard::~MappingGuard() { slot_->end = 0; }

bool MappingGuard::has_lost_pages() const { return slot_->has_lost_pages; }

}  // namespace aprhost::sdk
