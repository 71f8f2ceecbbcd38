// Prints a reply as it comes: the answer and the calls on stdout, and the reasoning on stderr.
#pragma once

#include "apps/cli/io.hpp"
#include "libs/chat/reply_parser.hpp"

namespace aprhost::app {

// A model can write escape sequences, so on a terminal control characters are escaped.
class ReplyPrinter {
 public:
  void show(const chat::Delta& delta);
  // Ends the answer's line, and prints each call on a line of its own. A sound reply that has neither gives
  // an empty line.
  void finish(const chat::Reply& reply, bool is_sound);

 private:
  void show_reasoning(const std::string& text);
  void end_reasoning();

  const bool output_is_terminal_ = is_terminal(Stream::kOutput);
  bool is_in_reasoning_ = false;
  bool reasoning_ends_line_ = false;
};

}  // namespace aprhost::app
