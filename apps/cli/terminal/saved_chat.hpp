// The file that a conversation came from or last went to.
#pragma once

#include <filesystem>
#include <string>

#include "aprhost/sdk/json.hpp"

namespace aprhost::app {

class SavedChat {
 public:
  // After `content` was read from `path`.
  void adopt(const std::string& path, sdk::Json content);
  // Replaces only an empty file, or this one if it still holds what it did. Else throws kCheckFailed.
  void save(const std::string& path, const sdk::Json& conversation);

 private:
  void require_unchanged(const std::string& path) const;

  std::filesystem::path path_;
  sdk::Json content_ = sdk::Json::object();
};

}  // namespace aprhost::app
