#include "apps/io.hpp"

#include <sys/stat.h>
#include <utf8proc.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::app {
namespace {

using sdk::Status;

constexpr size_t kMaxFileBytes = size_t{1} << 30;
constexpr size_t kMaxStreamBytes = size_t{256} << 20;  // Its size shows only once it is in memory.
constexpr size_t kLongStreamBytes = size_t{8} << 20;
constexpr size_t kMaxJsonBytes = size_t{128} << 20;  // What parse_json takes.

[[noreturn]] void fail_from_errno(std::string_view subject) {
  const int code = errno;
  sdk::fail(code == ENOENT ? Status::kNotFound : Status::kIoError, subject, ": ",
            std::generic_category().message(code));
}

std::string subject_of(const std::string& path) { return path == "-" ? "standard input" : path; }

// Past `most_bytes`, or the limit of its kind of file, it fails with `too_long`.
std::string read_within(const std::string& path, size_t most_bytes, Status too_long) {
  const auto close = [](FILE* opened) { return opened == stdin ? 0 : std::fclose(opened); };
  const std::unique_ptr<FILE, decltype(close)> file(path == "-" ? stdin : std::fopen(path.c_str(), "rb"));
  if (!file) fail_from_errno(subject_of(path));
  struct stat status {};
  const bool sized = ::fstat(::fileno(file.get()), &status) == 0 && S_ISREG(status.st_mode);
  const size_t max_bytes = std::min(most_bytes, sized ? kMaxFileBytes : kMaxStreamBytes);
  const auto require_fit = [&](size_t byte_count) {
    if (byte_count <= max_bytes) return;
    sdk::fail(too_long, subject_of(path), " is longer than the limit of ", format_bytes(max_bytes));
  };
  require_fit(status.st_size);
  std::string text;
  text.reserve(status.st_size);
  char buffer[1 << 16];
  while (const size_t count = std::fread(buffer, 1, sizeof buffer, file.get())) {
    require_fit(text.size() + count);
    // Growing by steps would touch twice the memory. Pages that stay unused cost nothing.
    if (!sized && text.size() > kLongStreamBytes) text.reserve(max_bytes);
    text.append(buffer, count);
  }
  if (std::ferror(file.get()) != 0) fail_from_errno(subject_of(path));
  require_utf8(subject_of(path), text);
  text.erase(0, text.size() - sdk::without_bom(text).size());
  return text;
}

}  // namespace

std::string read_text(const std::string& path) { return read_within(path, SIZE_MAX, Status::kBadArgument); }

sdk::Json read_json(const std::string& path) {
  const std::string text = read_within(path, kMaxJsonBytes, Status::kMalformed);
  return sdk::with_subject(subject_of(path), [&] { return sdk::parse_json(text); });
}

std::string with_line_feeds(std::string text) {
  size_t size = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[size++] = text[i];
  }
  text.resize(size);
  return text;
}

void require_utf8(std::string_view subject, std::string_view text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  for (size_t offset = 0; offset < text.size();) {
    utf8proc_int32_t character = 0;
    const auto length =
        bytes[offset] < 0x80 ? 1 : utf8proc_iterate(bytes + offset, text.size() - offset, &character);
    if (length < 0)
      sdk::fail(Status::kBadArgument, subject, " is not UTF-8 at byte ", offset, "; save it as UTF-8");
    offset += length;
  }
}

void print(std::string_view text) {
  if (text.empty()) return;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail_from_errno("standard output");
  }
}

void print_json(const sdk::Json& document) {
  const auto dump = [&](bool in_ascii) {
    return document.dump(-1, ' ', in_ascii, sdk::Json::error_handler_t::replace);
  };
  // The library escapes DEL and the controls from U+0080 on only along with all that is not ASCII.
  const std::string text = dump(false);
  print((sdk::printable(text) == text ? text : dump(true)) + '\n');
}

std::string format_bytes(uint64_t byte_count) {
  if (byte_count < 1024) return sdk::concat(byte_count, " B");
  constexpr std::string_view kPrefixes = "KMGTPE";
  double amount = byte_count / 1024.0;
  size_t prefix = 0;
  for (; amount >= 1024; amount /= 1024) ++prefix;
  return sdk::concat(format_fixed(amount, 1), ' ', kPrefixes[prefix], "iB");
}

std::string format_fixed(double value, int decimals) {
  char text[64];
  std::snprintf(text, sizeof text, "%.*f", decimals, value);
  return text;
}

}  // namespace aprhost::app
