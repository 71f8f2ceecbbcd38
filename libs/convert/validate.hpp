// Everything that can be checked about a model without running it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/model_file.hpp"
#include "libs/convert/pieces.hpp"

namespace aprhost::convert {

struct Check {
  enum class Outcome { kPassed, kFailed, kSkipped };

  std::string name;
  Outcome outcome;
  std::string detail;
};

// "passed", "failed" or "skipped".
const char* name_of(Check::Outcome outcome);

// Reads every tensor, and throws kCheckFailed if the file has a hole; see core/holes.hpp.
void check_holes(const sdk::Container& container, const Progress& progress);

// Goes on after a failure. A check is skipped if the file has nothing for it, or aprhost lacks the means.
std::vector<Check> validate(const core::Registry& registry, const core::ModelFile& file,
                            const std::optional<std::string>& manifest_path, bool weights_only,
                            const Progress& progress);

}  // namespace aprhost::convert
