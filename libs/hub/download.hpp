// Bringing the files of one model from the hub into the cache.
#pragma once

#include "libs/hub/cache.hpp"
#include "libs/hub/fetch.hpp"

namespace aprhost::hub {

// Stays at the cached commit if that has the model, unless `options` ask for a refresh.
Fetched download(const Settings& settings, const Cache& cache, const Reference& reference,
                 const FetchOptions& options);

}  // namespace aprhost::hub
