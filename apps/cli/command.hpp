// A command of the `aprhost` program, declared as data. Each lives in one file in commands/.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "aprhost/sdk/error.hpp"
#include "core/registry.hpp"

namespace aprhost::app {

struct Option {
  std::string_view names;       // "json", or with a short form: "prompt,p".
  std::string_view value_name;  // Empty for a switch.
  std::string_view help;
  bool repeatable = false;
};

using Options = std::vector<Option>;
Options operator+(Options first, const Options& second);

// One parsed command line. Options are looked up by their long name; a bad value throws kBadArgument.
class Invocation {
 public:
  using Values = std::map<std::string, std::vector<std::string>, std::less<>>;

  Invocation(std::vector<std::string> operands, Values values)
      : operands_(std::move(operands)), values_(std::move(values)) {}

  const std::vector<std::string>& operands() const { return operands_; }
  bool has(std::string_view option) const { return values_.contains(option); }
  std::optional<std::string> text(std::string_view option) const;
  std::vector<std::string> texts(std::string_view option) const;
  std::optional<uint64_t> count(std::string_view option, uint64_t least, uint64_t most) const;
  std::optional<double> number(std::string_view option, double least, double most) const;

  // The plugins of --plugins and --add-plugins, scanned on first use.
  const core::Registry& registry() const;

 private:
  std::vector<std::string> operands_;
  Values values_;
  mutable std::optional<core::Registry> registry_;
};

struct Command {
  std::string_view name;  // One word, or two: "rosetta chain".
  // "MODEL", "[MODEL]" (optional) or "FORMAT..." (one or more). The parser enforces the count.
  std::vector<std::string_view> operands;
  std::string_view summary;
  Options options;
  std::vector<std::string_view> examples;  // Whole command lines.
  // Writes results to stdout, and nothing else. The status is the exit code.
  sdk::Status (*run)(const Invocation& invocation);
};

// Adds a command to the program. Define one at namespace scope in the command's file.
struct Registration {
  explicit Registration(Command (*declare)()) noexcept;
};

// Sorted by name.
std::vector<Command> commands();

}  // namespace aprhost::app
