#include "apps/cli/signals.hpp"

#include <unistd.h>

#include <atomic>
#include <optional>

#include "aprhost/sdk/error.hpp"

namespace aprhost::app {
namespace {

std::atomic<int> held_signal = 0;
int clean_stop_depth = 0;
std::optional<SignalHandler> holder;

// Only a second Ctrl-C shows impatience: a closing terminal and `timeout` send their signal twice.
void hold_signal(int number) {
  int earlier = 0;
  if (!held_signal.compare_exchange_strong(earlier, number) && number == SIGINT) end_by_signal(number);
}

}  // namespace

SignalHandler::SignalHandler(std::initializer_list<int> signals, void (*handle)(int), int flags) {
  struct sigaction action {};
  action.sa_handler = handle;
  action.sa_flags = flags;
  for (const int number : signals) {
    struct sigaction earlier {};
    ::sigaction(number, nullptr, &earlier);
    if (earlier.sa_handler == SIG_IGN) continue;
    earlier_.emplace_back(number, earlier);
    ::sigaction(number, &action, nullptr);
  }
}

SignalHandler::~SignalHandler() {
  for (const auto& [number, action] : earlier_) ::sigaction(number, &action, nullptr);
}

// Without SA_RESTART, so that a call that waits fails, and the work unwinds from there.
CleanStop::CleanStop() {
  if (clean_stop_depth++ == 0)
    holder.emplace(std::initializer_list<int>{SIGINT, SIGTERM, SIGHUP, SIGPIPE}, hold_signal);
}

CleanStop::~CleanStop() {
  if (--clean_stop_depth != 0) return;
  holder.reset();
  if (held_signal != 0) end_by_signal(held_signal);
}

void stop_if_signalled() {
  if (held_signal != 0) sdk::fail(sdk::Status::kFailed, "interrupted");
}

void forget_clean_stop() { holder.reset(); }

void end_by_signal(int number) {
  std::signal(number, SIG_DFL);
  sigset_t signals;
  ::sigemptyset(&signals);
  ::sigaddset(&signals, number);
  ::pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  std::raise(number);
  ::_exit(128 + number);  // The first process of a container outlives a signal that it does not handle.
}

}  // namespace aprhost::app
