#include "libs/runtime/sizes.hpp"

#include <charconv>
#include <cmath>
#include <optional>
#include <string>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::runtime {
namespace {

std::optional<double> bytes_of_unit(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t prefix = std::string_view("kmgt").find(unit.front());
  const std::string_view rest = unit.substr(1);
  if (prefix == std::string_view::npos) return std::nullopt;
  if (rest == "b") return std::pow(1000, prefix + 1);
  if (rest.empty() || rest == "i" || rest == "ib") return std::pow(1024, prefix + 1);
  return std::nullopt;
}

}  // namespace

uint64_t parse_size(std::string_view text) {
  double number = 0;
  const char* end =
      std::from_chars(text.data(), text.data() + text.size(), number, std::chars_format::fixed).ptr;
  std::string_view unit = text.substr(end - text.data());
  if (unit.starts_with(' ')) unit.remove_prefix(1);
  const double bytes = number * bytes_of_unit(sdk::lower_case(unit)).value_or(0);
  if (!(bytes >= 1 && bytes < 0x1p60))
    sdk::fail(sdk::Status::kBadArgument, "'", text, "' is not a size such as 8GB or 512MiB");
  return static_cast<uint64_t>(std::round(bytes));
}

}  // namespace aprhost::runtime
