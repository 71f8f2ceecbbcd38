// Reads a file of JSON lines, as often as needed.
#pragma once

#include <istream>
#include <memory>
#include <optional>
#include <string>

namespace aprhost::app {

// Only a stream is held in memory; of a file, one line is.
class InputLines {
 public:
  // "-" is standard input.
  explicit InputLines(std::string path);

  // The next line that is not blank: UTF-8, without a byte order mark or its line end.
  std::optional<std::string> next();
  // "FILE: line N", for the line that `next` gave last.
  std::string place() const;
  void rewind();

 private:
  std::optional<std::string> read_line();

  std::string path_;
  std::unique_ptr<std::istream> input_;
  size_t number_ = 0;
};

}  // namespace aprhost::app
