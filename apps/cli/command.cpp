#include "apps/cli/command.hpp"

#include <algorithm>
#include <charconv>

#include "core/plugin_folders.hpp"

namespace aprhost::app {
namespace {

std::vector<Command (*)()>& declarations() {
  static std::vector<Command (*)()> all;
  return all;
}

template <class Number>
std::optional<Number> parse(std::string_view option, const std::optional<std::string>& text, Number least,
                            Number most) {
  if (!text) return std::nullopt;
  Number value{};
  const char* end = text->data() + text->size();
  const auto [stop, problem] = std::from_chars(text->data(), end, value);
  if (problem != std::errc() || stop != end || !(value >= least && value <= most)) {
    sdk::fail(sdk::Status::kBadArgument, "--", option, " needs ",
              std::is_integral_v<Number> ? "a whole" : "a", " number from ", least, " to ", most, ", not '",
              *text, "'");
  }
  return value;
}

}  // namespace

Options operator+(Options first, const Options& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::optional<std::string> Invocation::text(std::string_view option) const {
  const auto entry = values_.find(option);
  if (entry == values_.end()) return std::nullopt;
  return entry->second.back();
}

std::vector<std::string> Invocation::texts(std::string_view option) const {
  const auto entry = values_.find(option);
  return entry == values_.end() ? std::vector<std::string>() : entry->second;
}

std::optional<uint64_t> Invocation::count(std::string_view option, uint64_t least, uint64_t most) const {
  return parse(option, text(option), least, most);
}

std::optional<double> Invocation::number(std::string_view option, double least, double most) const {
  return parse(option, text(option), least, most);
}

const core::Registry& Invocation::registry() const {
  if (!registry_) {
    registry_.emplace(core::SearchPath{has("plugins") ? texts("plugins") : core::default_plugin_folders(),
                                       texts("add-plugins")});
  }
  return *registry_;
}

Registration::Registration(Command (*declare)()) noexcept { declarations().push_back(declare); }

std::vector<Command> commands() {
  std::vector<Command> all;
  for (const auto declare : declarations()) all.push_back(declare());
  std::ranges::sort(all, {}, &Command::name);
  return all;
}

}  // namespace aprhost::app
