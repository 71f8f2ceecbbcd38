// One repository on the hub: its protocol and its refusals.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "libs/hub/http.hpp"

namespace aprhost::hub {

// Every field has been checked, and is safe to use in a path.
struct RemoteFile {
  std::string name;
  std::string commit;
  std::string hash;  // SHA-256 for a large file; else git's SHA-1 of the blob.
  uint64_t size = 0;
};

// Each call throws kNotOnHub if the repository or revision is missing, private or gated, and kNetworkError if
// the hub cannot be reached or does not keep to the protocol.
class Remote {
 public:
  Remote(const Settings& settings, std::string repository, bool impatient);

  // Empty if the revision has no such file.
  std::optional<RemoteFile> find(const std::string& revision, const std::string& name);
  // The names of all files, less any that would leave the cache. Empty on a mirror that offers no listing.
  std::optional<std::set<std::string>> list(const std::string& revision);
  // Sends `request` to the file's address. False if the server cannot go on from the request's offset.
  bool download(const RemoteFile& file, Request request);

 private:
  std::string file_url(const std::string& revision, const std::string& name) const;
  [[noreturn]] void refuse(const Response& response, const std::string& revision) const;

  std::string endpoint_;
  std::string repository_;
  Http http_;
};

}  // namespace aprhost::hub
