// Whether a text, as Markdown, is in the middle of showing something: code, or a quotation.
#pragma once

#include <cstddef>

namespace aprhost::chat {

class Quoting {
 public:
  void add(char byte);
  // A code fence is open, or the line is a block quote, or has an open backtick or double quote.
  bool is_open() const;

 private:
  // Of one byte.
  struct Run {
    char byte = '\n';
    size_t count = 0;
    bool starts_line = true;  // After any indentation.

    bool is_fence() const { return starts_line && count >= 3 && (byte == '`' || byte == '~'); }
  };

  Run opener_after_run() const;

  Run run_;                     // At the end of the text.
  Run opener_;                  // Before that. Its count is zero if nothing is open.
  bool has_left_line_ = false;  // That of the opener.
};

}  // namespace aprhost::chat
