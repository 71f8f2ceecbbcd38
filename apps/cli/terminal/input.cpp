#include "apps/cli/terminal/input.hpp"

#include <unistd.h>

#include <iostream>
#include <utility>

#include "apps/cli/terminal/line_editor.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::app {
namespace {

constexpr std::string_view kQuotes = R"(""")";

bool has_paired_quotes(std::string_view text) {
  bool is_paired = true;
  for (size_t at = text.find(kQuotes); at != std::string_view::npos;
       at = text.find(kQuotes, at + kQuotes.size()))
    is_paired = !is_paired;
  return is_paired;
}

}  // namespace

ChatInput::ChatInput() : editor_(::isatty(STDIN_FILENO) != 0 ? std::make_unique<LineEditor>() : nullptr) {}

ChatInput::~ChatInput() = default;

std::optional<std::string> ChatInput::read_turn() {
  std::optional<std::string> line = read_line(false);
  if (take_interrupt()) return "";
  if (!line) return std::nullopt;
  const auto has_more = [&] { return editor_ && editor_->is_pasting(); };
  bool is_pasted = line && has_more();
  // A line from the history may hold several.
  const bool is_quoted =
      line && line->starts_with(kQuotes) && !is_pasted && line->find('\n') == std::string::npos;
  const bool starts_with_paste = is_pasted;
  if (is_quoted) line->erase(0, kQuotes.size());
  const std::string_view mark = is_quoted ? kQuotes : "\\";
  std::string turn;
  for (bool follows_paste = false; line; follows_paste = std::exchange(is_pasted, line && has_more())) {
    turn += *line;
    // The last line of a paste may close a docstring instead, or end a path.
    const bool has_mark =
        line->ends_with(mark) && !is_pasted && !(follows_paste && (!is_quoted || has_paired_quotes(turn)));
    if (has_mark) turn.resize(turn.size() - mark.size());
    turn += '\n';
    if (is_quoted ? has_mark : !has_mark && !is_pasted) break;
    line = read_line(true);
  }
  if (take_interrupt()) return "";
  turn.erase(turn.find_last_not_of('\n') + 1);
  // Only /system has a use for pasted lines.
  const bool is_text = is_quoted || (starts_with_paste && turn.find('\n') != std::string::npos &&
                                     !turn.starts_with("/system "));
  turn.erase(0, turn.find_first_not_of('\n'));
  if (is_text && turn.starts_with('/')) turn.insert(0, 1, '/');  // So that it is no command.
  if (editor_ && !turn.empty()) editor_->history().add(turn);
  return turn;
}

bool ChatInput::take_interrupt() { return editor_ && editor_->take_interrupt(); }

void ChatInput::erase_history() {
  if (editor_) editor_->history().forget();
  erase_history_file();
}

std::optional<std::string> ChatInput::read_line(bool continues) {
  std::optional<std::string> line = editor_ ? editor_->read(continues ? "... " : "> ") : "";
  if (!line || (!editor_ && !getline(std::cin, *line))) return std::nullopt;
  if (is_first_line_) line = std::string(sdk::without_bom(*line));
  is_first_line_ = false;
  line->erase(line->find_last_not_of("\r\n") + 1);
  return line;
}

}  // namespace aprhost::app
