#include "libs/hub/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>

#include "aprhost/sdk/log.hpp"

namespace aprhost::hub {

namespace fs = std::filesystem;

void check_written(const std::error_code& error, const std::string& path) {
  if (error) sdk::fail(sdk::Status::kIoError, "cannot write ", path, ": ", error.message());
}

void make_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  check_written(error, path);
}

std::string unique_path(const std::string& path, std::string_view ending) {
  std::random_device random;
  return sdk::concat(path, '.', random(), random(), ending);
}

void replace_entry(const fs::path& path, const std::function<std::error_code(const fs::path&)>& make) {
  make_folder(path.parent_path());
  const fs::path temporary = unique_path(path.parent_path() / "", ".tmp");
  std::error_code error = make(temporary);
  if (!error) fs::rename(temporary, path, error);
  std::error_code ignored;
  if (error) fs::remove(temporary, ignored);
  check_written(error, path);
}

FileLock::FileLock(const std::string& path, std::string_view doing)
    : descriptor_(::open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0664)) {
  if (descriptor_ < 0)
    descriptor_ = ::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC);  // Another user's.
  ::fchmod(descriptor_, 0664);  // Whatever the umask, so that the group's members can wait for it.
  if (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
  sdk::inform("waiting for another process that is ", doing);
  ::flock(descriptor_, LOCK_EX);
}

FileLock::~FileLock() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

}  // namespace aprhost::hub
