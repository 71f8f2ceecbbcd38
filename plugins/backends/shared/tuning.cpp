#include "plugins/backends/shared/tuning.hpp"

#include <cstdlib>
#include <sstream>

#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::backends {

uint32_t tuned(std::string_view name, std::initializer_list<uint32_t> candidates) {
  sdk::debug("tuning: ", name, " may be ", sdk::join(candidates));
  const char* given = std::getenv("APRHOST_TUNING");
  std::istringstream settings(given != nullptr ? given : "");
  const std::string prefix = sdk::concat(name, '=');
  for (std::string setting; std::getline(settings >> std::ws, setting, ',');) {
    if (!setting.starts_with(prefix)) continue;
    for (const uint32_t candidate : candidates) {
      if (setting == sdk::concat(prefix, candidate)) return candidate;
    }
    sdk::fail(sdk::Status::kBackendUnavailable, "APRHOST_TUNING has '", sdk::printable(setting),
              "'; expected one of ", sdk::join(candidates));
  }
  return *candidates.begin();
}

}  // namespace aprhost::backends
