// libedit's own handling of signals misses one that comes just before its read, and passes each on to the
// whole process group. So keys are read here, by waiting for the terminal and for signals at once.
#include "apps/cli/terminal/line_editor.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <clocale>
#include <cstdio>
#include <cwchar>
#include <utility>

#include "aprhost/sdk/error.hpp"

namespace aprhost::app {
namespace {

// Nobody types this soon after Enter.
constexpr int kPasteMilliseconds = 10;

termios terminal_as_found;
int signal_event = -1;  // Readable after a signal was noted. Never closed, since a handler may still run.
std::atomic<bool> noted_signals[NSIG];

void note_signal(int number) {
  const int earlier = errno;
  noted_signals[number] = true;
  ::eventfd_write(signal_event, 1);
  errno = earlier;
}

void restore_terminal_and_end(int number) {
  if (::tcgetpgrp(STDIN_FILENO) == ::getpgrp()) ::tcsetattr(STDIN_FILENO, TCSANOW, &terminal_as_found);
  end_by_signal(number);
}

LineEditor& editor_of(EditLine* line) {
  void* editor = nullptr;
  ::el_get(line, EL_CLIENTDATA, &editor);
  return *static_cast<LineEditor*>(editor);
}

}  // namespace

LineEditor::LineEditor() {
  // libedit drops what its locale cannot spell, and prompts are UTF-8.
  std::setlocale(LC_CTYPE, "C.UTF-8");
  history_.emplace();
  ::tcgetattr(STDIN_FILENO, &terminal_as_found);
  if (signal_event < 0) signal_event = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (signal_event >= 0) line_ = ::el_init("aprhost", stdin, stderr, stderr);
  if (line_ == nullptr) sdk::fail(sdk::Status::kFailed, "cannot set up the terminal");
  const auto give_prompt = [](EditLine* line) { return editor_of(line).prompt_; };
  const auto give_key = [](EditLine* line, wchar_t* key) {
    const std::optional<wchar_t> read = editor_of(line).read_key();
    *key = read.value_or(0);
    return read ? 1 : 0;
  };
  ::el_set(line_, EL_CLIENTDATA, this);
  ::el_set(line_, EL_PROMPT, +give_prompt);
  ::el_set(line_, EL_GETCFN, +give_key);
  ::el_set(line_, EL_HIST, ::history, history_->entries());
  ::el_set(line_, EL_EDITOR, "emacs");
  ::el_set(line_, EL_BIND, "^I", "ed-insert", nullptr);
  ::el_set(line_, EL_BIND, "^R", "em-inc-search-prev", nullptr);
  ::el_set(line_, EL_BIND, "^W", "ed-delete-prev-word", nullptr);
  ::el_source(line_, nullptr);

  on_interrupt_.emplace(std::initializer_list<int>{SIGINT}, note_signal);
  on_resize_.emplace(std::initializer_list<int>{SIGWINCH}, note_signal, SA_RESTART);
  on_end_.emplace(std::initializer_list<int>{SIGTERM, SIGHUP, SIGQUIT}, restore_terminal_and_end);
}

LineEditor::~LineEditor() { ::el_end(line_); }

std::optional<std::string> LineEditor::read(const char* prompt) {
  prompt_ = prompt;
  on_suspend_.emplace(std::initializer_list<int>{SIGTSTP}, note_signal, SA_RESTART);
  ::el_set(line_, EL_PREP_TERM, 1);  // Before the prompt, so that the terminal echoes no key itself.
  int count = 0;
  const char* line = ::el_gets(line_, &count);
  on_suspend_.reset();
  if (line != nullptr) return line;
  std::fputs("\n", stderr);
  return std::nullopt;
}

bool LineEditor::take_interrupt() {
  if (!noted_signals[SIGINT].exchange(false)) return false;
  next_byte_ = bytes_.size();
  return true;
}

std::optional<wchar_t> LineEditor::read_key() {
  while (!noted_signals[SIGINT]) {
    if (noted_signals[SIGWINCH].exchange(false)) ::el_resize(line_);
    if (noted_signals[SIGTSTP].exchange(false)) suspend();
    wchar_t key = 0;
    std::mbstate_t state{};
    const auto size =
        static_cast<ptrdiff_t>(std::mbrtowc(&key, &bytes_[next_byte_], bytes_.size() - next_byte_, &state));
    if (size == -2) {  // No whole character yet.
      if (!receive(-1)) break;
      continue;
    }
    next_byte_ += std::max<ptrdiff_t>(size, 1);
    // All of a paste is taken now. Between lines the terminal is in a mode that cuts long ones short.
    if ((key == '\n' || key == '\r') && bytes_.find_first_of("\r\n", next_byte_) == std::string::npos) {
      while (receive(kPasteMilliseconds) && !noted_signals[SIGINT]) {
      }
    }
    return size < 0 ? L'\uFFFD' : key;
  }
  return std::nullopt;
}

// False if the time is up or the input has ended. A signal counts as something received.
bool LineEditor::receive(int timeout_milliseconds) {
  pollfd sources[] = {{signal_event, POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}};
  const int ready = ::poll(sources, std::size(sources), timeout_milliseconds);
  if (ready <= 0) return ready < 0 && errno == EINTR;
  // The signal first: the keys that follow a Ctrl-C belong to the next line.
  if (eventfd_t count = 0; ::eventfd_read(signal_event, &count) == 0) return true;
  char buffer[4096];
  const ssize_t count = ::read(STDIN_FILENO, buffer, sizeof buffer);
  if (count <= 0) return count < 0 && (errno == EINTR || errno == EAGAIN);
  bytes_.erase(0, std::exchange(next_byte_, 0)).append(buffer, count);
  return true;
}

void LineEditor::suspend() {
  ::el_set(line_, EL_PREP_TERM, 0);
  on_suspend_.reset();
  std::raise(SIGTSTP);
  on_suspend_.emplace(std::initializer_list<int>{SIGTSTP}, note_signal, SA_RESTART);
  ::el_set(line_, EL_PREP_TERM, 1);
  ::el_resize(line_);
  ::el_set(line_, EL_REFRESH);
}

}  // namespace aprhost::app
