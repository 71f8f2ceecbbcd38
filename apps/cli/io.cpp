#include "apps/cli/io.hpp"

#include <utf8proc.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "apps/cli/input_file.hpp"
#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/exact_json.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/openai/request_json.hpp"

namespace aprhost::app {
namespace {

using sdk::Status;

sdk::Json read_parsed(const std::string& path, sdk::Json (*parse)(std::string_view)) {
  const std::string text = read_input(path, {.most_bytes = kMaxJsonBytes, .too_long = Status::kMalformed});
  return sdk::with_subject(input_name(path), [&] { return parse(text); });
}

}  // namespace

std::string read_text(const std::string& path) { return read_input(path); }

sdk::Json read_json(const std::string& path) { return read_parsed(path, sdk::parse_exact_json); }

sdk::Json read_request(const std::string& path) { return read_parsed(path, openai::parse_request); }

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
    sdk::fail(Status::kIoError, "standard output: ", std::generic_category().message(errno));
  }
}

std::string printable_json(const sdk::Json& document) {
  // The library escapes DEL and the controls from U+0080 on only along with all that is not ASCII.
  std::string text = openai::json_text(document);
  if (sdk::printable(text) == text) return text;
  return document.dump(-1, ' ', true, sdk::Json::error_handler_t::replace);
}

void print_json(const sdk::Json& document) { print(printable_json(document) + '\n'); }

std::string format_fixed(double value, int decimals) {
  char text[64];
  std::snprintf(text, sizeof text, "%.*f", decimals, value);
  return text;
}

}  // namespace aprhost::app
