// One repository on the hub: its protocol and its refusals.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "libs/hub/http.hpp"

namespace aprhost::hub {

// Every field has been checked, and is safe to use in a path.
struct RemoteFile {
  std::string name;
  std::string commit;
  // On the hub, the SHA-256 of a large file and git's SHA-1 of another. A mirror may give anything.
  std::string etag;
  std::optional<uint64_t> size;
};

struct Answer {
  bool is_bare_404() const { return !file && !known_absent; }

  std::optional<RemoteFile> file;
  // The hub itself said that there is no such file. A bare 404 may come from anything on the way to it.
  bool known_absent = false;
};

// Takes the bytes of a file from `position` on. They may repeat ones that it has had.
using Sink = std::function<void(uint64_t position, std::string_view bytes)>;

// Each call throws kNotOnHub if the repository or revision is missing, private or gated, and kNetworkError if
// the hub cannot be reached or does not keep to the protocol.
class Remote {
 public:
  Remote(const Settings& settings, std::string repository);

  Answer find(const std::string& revision, const std::string& name);
  // The names of all files, less any that would leave the cache. Empty on a mirror that offers no listing.
  std::optional<std::set<std::string>> list(const std::string& revision);
  // Downloads from `start` to `end`, or to the end of the file. False if the server has less than that.
  bool download(const RemoteFile& file, uint64_t start, std::optional<uint64_t> end, const Sink& sink);

 private:
  std::string file_url(const std::string& revision, const std::string& name) const;
  [[noreturn]] void refuse(const Response& response, const std::string& revision) const;

  std::string endpoint_;
  std::string repository_;
  Http http_;
  std::string listed_revision_;
  std::map<std::string, std::optional<uint64_t>> listed_sizes_;
};

}  // namespace aprhost::hub
