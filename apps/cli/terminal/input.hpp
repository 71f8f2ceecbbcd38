// The user's turns: typed with line editing and history on a terminal, or a line each from a pipe.
#pragma once

#include <memory>
#include <optional>
#include <string>

namespace aprhost::app {

class LineEditor;

// One at a time. A turn goes on after a line that ends in a backslash, from a line that starts with """ to
// one that ends with it, and on a terminal for as long as lines are pasted.
class ChatInput {
 public:
  ChatInput();
  ChatInput(const ChatInput&) = delete;
  ChatInput& operator=(const ChatInput&) = delete;
  ~ChatInput();

  bool is_terminal() const { return editor_ != nullptr; }
  // Empty at the end of the input. Ctrl-C drops what was typed, and gives an empty turn.
  std::optional<std::string> read_turn();
  // Whether Ctrl-C was pressed since the turn was read, and nothing else has handled it.
  bool take_interrupt();
  void erase_history();

 private:
  std::optional<std::string> read_line(bool continues);

  std::unique_ptr<LineEditor> editor_;
  bool is_first_line_ = true;
};

}  // namespace aprhost::app
