#include "apps/cli/input_lines.hpp"

#include <filesystem>
#include <fstream>
#include <sstream>

#include "apps/cli/input_file.hpp"
#include "apps/cli/io.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::app {

InputLines::InputLines(std::string path) : path_(std::move(path)) {
  if (std::error_code error; path_ != "-" && std::filesystem::is_regular_file(path_, error))
    input_ = std::make_unique<std::ifstream>(path_, std::ios::binary);
  // This also says why a file does not open.
  if (!input_ || input_->fail()) input_ = std::make_unique<std::istringstream>(read_input(path_));
}

std::optional<std::string> InputLines::read_line() {
  if (input_->eof()) return std::nullopt;
  ++number_;
  std::string line;
  do {
    char piece[4096];
    input_->clear();
    input_->getline(piece, sizeof piece);
    if (input_->bad()) sdk::fail(sdk::Status::kIoError, place(), ": it cannot be read");
    line.append(piece, input_->gcount() - (input_->good() ? 1 : 0));  // The count includes a line break.
    if (line.size() > kMaxJsonBytes)
      sdk::fail(sdk::Status::kMalformed, place(), " is longer than the limit of ",
                format_bytes(kMaxJsonBytes));
  } while (input_->fail() && !input_->eof());
  return line;
}

std::optional<std::string> InputLines::next() {
  while (std::optional<std::string> line = read_line()) {
    // Files that were joined have one on later lines too.
    line->erase(0, line->size() - sdk::without_bom(*line).size());
    line->erase(line->find_last_not_of(" \t\r") + 1);
    if (line->empty()) continue;
    require_utf8(place(), *line);
    return line;
  }
  return std::nullopt;
}

std::string InputLines::place() const { return sdk::concat(input_name(path_), ": line ", number_); }

void InputLines::rewind() {
  input_->clear();
  input_->seekg(0);
  number_ = 0;
}

}  // namespace aprhost::app
