// Reads lines from the terminal, with editing and history.
#pragma once

#include <optional>
#include <string>

#include "apps/cli/signals.hpp"
#include "apps/cli/terminal/history.hpp"

namespace aprhost::app {

// One at a time. It writes to stderr, so that stdout holds the replies alone. While it lives Ctrl-C does not
// end the program, and the signals that do leave the terminal as it was found.
class LineEditor {
 public:
  LineEditor();
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;
  ~LineEditor();

  // Empty at the end of the input, and after a Ctrl-C that has not been taken.
  std::optional<std::string> read(const char* prompt);
  // Whether more came with the last line's Enter than anybody could type.
  bool is_pasting() const { return next_byte_ < bytes_.size(); }
  // Whether Ctrl-C was pressed since the last call.
  bool take_interrupt();

  TypedHistory& history() { return *history_; }

 private:
  std::optional<wchar_t> read_key();
  bool receive(int timeout_milliseconds);
  void suspend();

  std::optional<TypedHistory> history_;
  EditLine* line_ = nullptr;
  const char* prompt_ = "";
  std::string bytes_;  // Received from the terminal.
  size_t next_byte_ = 0;
  std::optional<SignalHandler> on_interrupt_;
  std::optional<SignalHandler> on_resize_;
  std::optional<SignalHandler> on_suspend_;  // Only while a line is read.
  std::optional<SignalHandler> on_end_;
};

}  // namespace aprhost::app
