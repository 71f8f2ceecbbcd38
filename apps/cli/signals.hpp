// How the program ends when it is told to: by that signal, since a shell's loop stops only then.
#pragma once

#include <csignal>
#include <initializer_list>
#include <utility>
#include <vector>

namespace aprhost::app {

// Handles the signals while it lives. One that is ignored, as SIGHUP is under nohup, stays ignored.
class SignalHandler {
 public:
  SignalHandler(std::initializer_list<int> signals, void (*handle)(int), int flags = 0);
  SignalHandler(const SignalHandler&) = delete;
  SignalHandler& operator=(const SignalHandler&) = delete;
  ~SignalHandler();

 private:
  std::vector<std::pair<int, struct sigaction>> earlier_;
};

// For work that has files to remove; declare it before their owner. While it lives, SIGINT, SIGTERM, SIGHUP
// and SIGPIPE make `stop_if_signalled` throw, and its destructor then ends the program by the signal. A
// second Ctrl-C ends the program at once. Of nested ones, the outermost acts. For the main thread.
class CleanStop {
 public:
  CleanStop();
  CleanStop(const CleanStop&) = delete;
  CleanStop& operator=(const CleanStop&) = delete;
  ~CleanStop();
};

// Throws if a CleanStop holds a signal back. Thread-safe and cheap; ProgressBar::update calls it.
void stop_if_signalled();

// In the child of a fork, which has nothing of its own to remove.
void forget_clean_stop();

// Safe in a signal handler.
[[noreturn]] void end_by_signal(int number);

}  // namespace aprhost::app
