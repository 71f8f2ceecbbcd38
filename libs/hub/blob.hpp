// Getting one file's content into the cache, whole and checked.
#pragma once

#include <string>

#include "libs/hub/cache.hpp"
#include "libs/hub/fetch.hpp"
#include "libs/hub/remote.hpp"

namespace aprhost::hub {

// Whether `path` has the file's size and, with `rehash`, its hash.
bool holds(const std::string& path, const RemoteFile& file, bool rehash, const Progress& progress);

// Where an interrupted download of the file lies.
std::string partial_path(const Cache& cache, const RemoteFile& file);

// Downloads the blob unless the cache holds it, and returns whether it did. Waits for a process that is at
// the same blob, goes on where an earlier one stopped, and gives the blob its name only once it is checked.
bool store_blob(Remote& remote, const Cache& cache, const RemoteFile& file, bool rehash,
                const Progress& progress);

}  // namespace aprhost::hub
