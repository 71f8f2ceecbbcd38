// Checking a file's content against the ETag that came with it.
#pragma once

#include <string>

#include "libs/hub/fetch.hpp"
#include "libs/hub/remote.hpp"

namespace aprhost::hub {

// Whether the ETag is a SHA-256 or a SHA-1. One of 32 digits is usually an MD5, but storage servers also make
// up such ones.
bool has_strong_etag(const RemoteFile& file);

// The file's name in blobs/.
std::string blob_name(const RemoteFile& file);

// Whether the file at `path` has this ETag as its hash. True if the ETag is no hash.
bool matches_etag(const std::string& path, const RemoteFile& file, const Progress& progress);

}  // namespace aprhost::hub
