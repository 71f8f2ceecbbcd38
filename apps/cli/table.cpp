// The tables and headings of io.hpp, and the only place that writes colours.
#include <unistd.h>
#include <utf8proc.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "apps/cli/io.hpp"
#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/text.hpp"
#include "aprhost/sdk/utf8.hpp"

namespace aprhost::app {
namespace {

constexpr std::string_view kBold = "1";
constexpr std::string_view kFaint = "2";

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string paint(const std::string& text, std::string_view code, Stream stream) {
  if (code.empty() || text.empty() || !variable("NO_COLOR").empty() || variable("TERM") == "dumb")
    return text;
  if (!is_terminal(stream)) return text;
  return sdk::concat("\x1b[", code, 'm', text, "\x1b[0m");
}

std::string_view colour_of(std::string_view cell) {
  if (cell == "passed" || cell == "usable" || cell == "same" || cell == "sound") return "32";
  if (cell == "skipped" || cell == "rounding") return "33";
  return cell == "failed" || cell == "refused" || cell == "different" || cell == "flagged" ? "31" : "";
}

size_t columns_of(std::string_view text) {
  size_t columns = 0;
  for (size_t offset = 0; offset < text.size();) {
    const sdk::Character character = sdk::character_at(text, offset);
    columns += utf8proc_charwidth(static_cast<utf8proc_int32_t>(character.code));
    offset += character.bytes;
  }
  return columns;
}

// "-1.5e+03", "12%", "138.1 MiB"
bool is_figure(const std::string& cell) {
  char* end = nullptr;
  std::strtod(cell.c_str(), &end);
  const std::string_view unit = end;
  return cell.empty() ||
         (end != cell.c_str() && (unit.empty() || unit == "%" || (unit.size() <= 4 && unit.ends_with('B'))));
}

void write(const std::string& text, Stream stream) {
  if (stream == Stream::kOutput) return print(text);
  std::fputs(text.c_str(), stderr);
}

}  // namespace

void print_table(const Rows& rows, const TableStyle& style) {
  struct Column {
    size_t width = 0;
    bool has_only_figures = true;
  };
  std::vector<Column> columns;
  for (const auto& row : rows) {
    columns.resize(std::max(columns.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      columns[i].width = std::max(columns[i].width, columns_of(sdk::printable(row[i])));
      columns[i].has_only_figures &= style.has_header && (&row == rows.data() || is_figure(row[i]));
    }
  }
  std::string out;
  for (const auto& row : rows) {
    const bool is_header = style.has_header && &row == rows.data();
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = sdk::printable(row[i]);
      const std::string gap(columns[i].width - columns_of(cell), ' ');
      const std::string painted = paint(cell, is_header ? kBold : colour_of(cell), style.stream);
      out += columns[i].has_only_figures ? sdk::concat(gap, painted, "  ") : sdk::concat(painted, gap, "  ");
    }
    out.erase(out.find_last_not_of(' ') + 1);
    out += '\n';
  }
  write(out, style.stream);
}

void print_section(std::string_view title, const Rows& rows, const TableStyle& style) {
  write(title.empty() ? "\n" : sdk::concat('\n', paint(std::string(title), kBold, style.stream), '\n'),
        style.stream);
  print_table(rows, style);
}

bool is_terminal(Stream stream) {
  return ::isatty(stream == Stream::kOutput ? STDOUT_FILENO : STDERR_FILENO) != 0;
}

std::string dimmed(const std::string& text, Stream stream) { return paint(text, kFaint, stream); }

}  // namespace aprhost::app
