// What the cache alone can offer of a model, and what only the hub can tell.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "libs/hub/cache.hpp"
#include "libs/hub/fetch.hpp"

namespace aprhost::hub {

struct Cached {
  std::optional<Fetched> model;     // Set unless a file is known to be missing.
  std::set<std::string> missing;    // Needed, and not stored.
  std::set<std::string> uncertain;  // Not stored, and the cache does not say whether the repository has them.
  // No chat template is stored, and the repository may have one.
  bool may_lack_template = false;
};

Cached look_in(const Cache& cache, const Reference& reference, const FetchOptions& options);

}  // namespace aprhost::hub
