#include "apps/chat/input.hpp"

#include <histedit.h>
#include <poll.h>
#include <unistd.h>

#include <clocale>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <utility>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::app {
namespace {

constexpr std::string_view kQuotes = R"(""")";
constexpr int kHistoryLines = 1000;

const char* prompt_text = "";
volatile std::sig_atomic_t interrupted = 0;

// APRHOST_HISTORY, where the empty name keeps none; else in the user's folder for state.
std::filesystem::path history_path() {
  if (const char* given = std::getenv("APRHOST_HISTORY")) return given;
  const char* state = std::getenv("XDG_STATE_HOME");
  if (state != nullptr && *state == '/') return std::filesystem::path(state) / "aprhost/history";
  const char* home = std::getenv("HOME");
  return home != nullptr ? std::filesystem::path(home) / ".local/state/aprhost/history" : "";
}

bool has_paired_quotes(std::string_view text) {
  bool is_paired = true;
  for (size_t at = text.find(kQuotes); at != std::string_view::npos;
       at = text.find(kQuotes, at + kQuotes.size()))
    is_paired = !is_paired;
  return is_paired;
}

}  // namespace

// It writes to stderr, so that stdout holds the replies alone.
class ChatInput::Editor {
 public:
  Editor() : path_(history_path()) {
    // libedit drops what its locale cannot spell, and prompts are UTF-8.
    std::setlocale(LC_CTYPE, "C.UTF-8");
    line_ = ::el_init("aprhost", stdin, stderr, stderr);
    history_ = ::history_init();
    if (line_ == nullptr || history_ == nullptr)
      sdk::fail(sdk::Status::kFailed, "cannot set up the terminal");
    ::history(history_, &event_, H_SETSIZE, kHistoryLines);
    ::history(history_, &event_, H_SETUNIQUE, 1);
    if (!path_.empty()) ::history(history_, &event_, H_LOAD, path_.c_str());
    ::el_set(line_, EL_HIST, ::history, history_);
    ::el_set(line_, EL_EDITOR, "emacs");
    ::el_set(line_, EL_SIGNAL, 1);
    ::el_set(
        line_, EL_PROMPT, +[](EditLine*) { return prompt_text; });
    ::el_set(line_, EL_BIND, "^I", "ed-insert", nullptr);
    ::el_set(line_, EL_BIND, "^R", "em-inc-search-prev", nullptr);
    ::el_set(line_, EL_BIND, "^W", "ed-delete-prev-word", nullptr);
    ::el_source(line_, nullptr);

    struct sigaction action {};
    action.sa_handler = [](int) { interrupted = 1; };
    ::sigaction(SIGINT, &action, nullptr);
  }
  Editor(const Editor&) = delete;
  Editor& operator=(const Editor&) = delete;
  ~Editor() {
    std::signal(SIGINT, SIG_DFL);
    ::el_end(line_);
    ::history_end(history_);
  }

  std::optional<std::string> read(bool continues) {
    prompt_text = continues ? "... " : "> ";
    int count = 0;
    const char* line = ::el_gets(line_, &count);
    if (line != nullptr) return line;
    std::fputs("\n", stderr);
    return std::nullopt;
  }

  // A history that cannot be saved does not stop the chat.
  void remember(const std::string& turn) {
    ::history(history_, &event_, H_ENTER, turn.c_str());
    if (path_.empty()) return;
    std::error_code ignored;
    std::filesystem::create_directories(path_.parent_path(), ignored);
    ::history(history_, &event_, H_SAVE, path_.c_str());
  }

  // Nobody types this soon after Enter.
  static bool is_pasting() {
    pollfd input{STDIN_FILENO, POLLIN, 0};
    return ::poll(&input, 1, 10) == 1 && input.revents == POLLIN;
  }

 private:
  std::filesystem::path path_;
  EditLine* line_;
  History* history_;
  HistEvent event_{};
};

ChatInput::ChatInput() : editor_(::isatty(STDIN_FILENO) != 0 ? std::make_unique<Editor>() : nullptr) {}

ChatInput::~ChatInput() = default;

std::optional<std::string> ChatInput::read_turn() {
  interrupted = 0;
  std::optional<std::string> line = read_line(false);
  if (!line && interrupted == 0) return std::nullopt;
  const auto has_more = [&] { return editor_ && Editor::is_pasting(); };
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
  if (interrupted != 0) return "";
  turn.erase(turn.find_last_not_of('\n') + 1);
  // Only /system has a use for pasted lines.
  const bool is_text = is_quoted || (starts_with_paste && turn.find('\n') != std::string::npos &&
                                     !turn.starts_with("/system "));
  turn.erase(0, turn.find_first_not_of('\n'));
  if (is_text && turn.starts_with('/')) turn.insert(0, 1, '/');  // So that it is no command.
  if (editor_ && !turn.empty()) editor_->remember(turn);
  return turn;
}

std::optional<std::string> ChatInput::read_line(bool continues) {
  std::optional<std::string> line = editor_ ? editor_->read(continues) : "";
  if (!line || (!editor_ && !getline(std::cin, *line))) return std::nullopt;
  if (is_first_line_) line = std::string(sdk::without_bom(*line));
  is_first_line_ = false;
  line->erase(line->find_last_not_of("\r\n") + 1);
  return line;
}

}  // namespace aprhost::app
