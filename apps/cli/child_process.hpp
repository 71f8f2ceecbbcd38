// Runs code that may crash or hang in a copy of this process.
#pragma once

#include <functional>
#include <optional>
#include <string>

namespace aprhost::app {

struct ChildOutcome {
  std::optional<std::string> result;  // Empty unless `body` returned.
  std::string ending;                 // Else how the child ended: "it died: Segmentation fault".
  std::string output;                 // The end of what it wrote to stdout and stderr.
};

// The caller must have no other threads.
ChildOutcome run_in_child(const std::function<std::string()>& body, unsigned timeout_seconds);

}  // namespace aprhost::app
