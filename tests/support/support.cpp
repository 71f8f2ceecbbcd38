#include "tests/support/support.hpp"

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace aprhost::test {

namespace fs = std::filesystem;

std::string build_directory() {
  const char* moved = std::getenv("APRHOST_BUILD");
  return moved != nullptr ? moved : APRHOST_BUILD_DIRECTORY;
}

// What backends and the probe remember stays out of the user's home.
[[maybe_unused]] const int kCacheIsMoved =
    ::setenv("XDG_CACHE_HOME", fs::absolute(build_directory() + "/tests/cache").c_str(), 1);

const core::Registry& registry() {
  static const core::Registry instance({.usual = {build_directory() + "/plugins"}});
  return instance;
}

std::string error_of(const std::function<void()>& body) {
  try {
    body();
  } catch (const sdk::Error& error) {
    return sdk::concat(static_cast<int>(error.status()), ": ", error.what());
  }
  return "no error";
}

TemporaryFolder::TemporaryFolder() : path_(fs::temp_directory_path() / "aprhost-test-XXXXXX") {
  if (::mkdtemp(path_.data()) == nullptr) sdk::fail(sdk::Status::kIoError, "cannot make ", path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string TemporaryFolder::write(std::string_view name, std::string_view content) const {
  const fs::path file = fs::path(path_) / name;
  fs::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

}  // namespace aprhost::test
