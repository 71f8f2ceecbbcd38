#include "libs/chat/calls/quoting.hpp"

#include "libs/chat/calls/cursor.hpp"

namespace aprhost::chat {

void Quoting::add(char byte) {
  if (byte == run_.byte) {
    ++run_.count;
    return;
  }
  opener_ = opener_after_run();
  has_left_line_ = opener_.count != 0 && (has_left_line_ || run_.byte == '\n');
  run_ = {byte, 1, run_.byte == '\n' || (run_.starts_line && is_space(run_.byte))};
}

bool Quoting::is_open() const { return opener_after_run().count != 0; }

Quoting::Run Quoting::opener_after_run() const {
  if (opener_.count == 0) {
    const bool opens = run_.is_fence() || run_.byte == '`' || (run_.byte == '"' && run_.count % 2 == 1) ||
                       (run_.byte == '>' && run_.starts_line);
    return opens ? run_ : Run();
  }
  const bool matches = run_.byte == opener_.byte && run_.byte != '>' && run_.count >= opener_.count;
  const bool closes =
      opener_.is_fence() ? matches && (run_.starts_line || !has_left_line_) : matches || run_.byte == '\n';
  return closes ? Run() : opener_;
}

}  // namespace aprhost::chat
