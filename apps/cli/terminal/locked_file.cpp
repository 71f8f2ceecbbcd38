#include "apps/cli/terminal/locked_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "aprhost/sdk/error.hpp"

namespace aprhost::app {

LockedFile::LockedFile(const std::string& path, mode_t mode) : path_(path) {
  while (true) {
    descriptor_ = ::open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, mode);
    require(descriptor_ >= 0);
    if (::flock(descriptor_, LOCK_EX) != 0) return;  // A file system without locks is used without them.
    struct stat held {};
    struct stat named {};
    if (::fstat(descriptor_, &held) != 0 || ::stat(path.c_str(), &named) != 0 || held.st_ino == named.st_ino)
      return;
    ::close(descriptor_);  // The last holder replaced it.
  }
}

LockedFile::~LockedFile() { ::close(descriptor_); }

bool LockedFile::is_empty() const { return ::lseek(descriptor_, 0, SEEK_END) == 0; }

void LockedFile::require(bool succeeded) const {
  if (succeeded) return;
  sdk::fail(sdk::Status::kIoError, "cannot write ", path_, ": ", std::generic_category().message(errno));
}

}  // namespace aprhost::app
