// What the C++ tests share.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "aprhost/sdk/error.hpp"
#include "core/registry.hpp"

namespace aprhost::test {

std::string build_directory();

// The built plugins.
const core::Registry& registry();

// "4: the message" for the Error that `body` throws, or "no error".
std::string error_of(const std::function<void()>& body);

// A fresh folder, removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::string& path() const { return path_; }
  // Makes the folders on the way, and returns the file's path.
  std::string write(std::string_view name, std::string_view content) const;

 private:
  std::string path_;
};

}  // namespace aprhost::test
