// What is costly to find out and can be found out again, kept between runs under $XDG_CACHE_HOME/aprhost
// (under ~/.cache by default). No fault of a file or of its folder is an error; -v shows it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace aprhost::sdk {

// Processes may read and write one file at once: a reader finds a whole content, and the last writer wins.
class CacheFile {
 public:
  // `folder` is one name, such as a plugin's id. `key` is any bytes, and holds all that the content depends
  // on.
  CacheFile(std::string_view folder, std::string key);

  // Empty if the user has no folder for caches.
  const std::string& path() const { return path_; }
  // Nothing if the file is missing or damaged.
  std::optional<std::string> read() const;
  // Returns whether it was written.
  bool write(std::string_view content) const;

 private:
  std::string key_;
  std::string path_;
};

}  // namespace aprhost::sdk
