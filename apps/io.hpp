// What commands read and print.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace aprhost::app {

// A whole UTF-8 file, or stdin for "-", without a byte order mark. Line ends are left as they are.
std::string read_text(const std::string& path);
nlohmann::ordered_json read_json(const std::string& path);
// Throws kBadArgument, naming `subject` and the offset, unless `text` is UTF-8.
void require_utf8(std::string_view subject, std::string_view text);

// Each writes to stdout and flushes; a failed write throws kIoError.
void print(std::string_view text);
void print_json(const nlohmann::ordered_json& document);
// Aligned columns, in lines that end without spaces. Control characters in cells are escaped.
void print_table(const std::vector<std::vector<std::string>>& rows);

// "138.1 MiB"
std::string format_bytes(uint64_t byte_count);
// "12.50"
std::string format_fixed(double value, int decimals);

}  // namespace aprhost::app
