// What commands read and print.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "core/format_bytes.hpp"

namespace aprhost::app {

constexpr size_t kMaxJsonBytes = size_t{128} << 20;  // What parse_json takes.

// A whole UTF-8 file, or stdin for "-", without a byte order mark. Line ends are left as they are.
std::string read_text(const std::string& path);
// Long integers keep their digits, as in sdk::parse_exact_json.
nlohmann::ordered_json read_json(const std::string& path);
// The same for a conversation, whose integers keep all their digits.
nlohmann::ordered_json read_request(const std::string& path);
// With LF for each CRLF.
std::string with_line_feeds(std::string text);
// Throws kBadArgument, naming `subject` and the offset, unless `text` is UTF-8.
void require_utf8(std::string_view subject, std::string_view text);

// On one line, with every character escaped that a terminal would obey or a script take for a line end.
std::string printable_json(const nlohmann::ordered_json& document);

// Each writes to stdout and flushes; a failed write throws kIoError.
void print(std::string_view text);
void print_json(const nlohmann::ordered_json& document);

using Rows = std::vector<std::vector<std::string>>;
enum class Stream { kOutput, kError };

struct TableStyle {
  bool has_header = false;  // Then columns of figures are aligned to the right.
  Stream stream = Stream::kOutput;
};

// Aligned columns, in lines that end without spaces. Control characters in cells are escaped. On a terminal,
// unless NO_COLOR is set, the header is bold and a cell that is a verdict, such as "failed", has its colour.
void print_table(const Rows& rows, const TableStyle& style = {});
// The same, after an empty line and the title, if there is one.
void print_section(std::string_view title, const Rows& rows, const TableStyle& style = {});

bool is_terminal(Stream stream);
// Faint on a terminal, unless NO_COLOR is set.
std::string dimmed(const std::string& text, Stream stream);

using core::format_bytes;
// "12.50"
std::string format_fixed(double value, int decimals);

}  // namespace aprhost::app
