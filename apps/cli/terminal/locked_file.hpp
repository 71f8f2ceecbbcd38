// A file that several chats may use, held by one of them at a time.
#pragma once

#include <sys/types.h>

#include <string>

namespace aprhost::app {

// Waits for its turn. The holder may rename another file over it. Failures throw kIoError, naming the file.
class LockedFile {
 public:
  // Makes an empty file with this mode if there is none.
  LockedFile(const std::string& path, mode_t mode);
  LockedFile(const LockedFile&) = delete;
  LockedFile& operator=(const LockedFile&) = delete;
  ~LockedFile();

  // For reading and appending.
  int descriptor() const { return descriptor_; }
  bool is_empty() const;
  // Throws for errno, unless the call succeeded.
  void require(bool succeeded) const;

 private:
  std::string path_;
  int descriptor_ = -1;
};

}  // namespace aprhost::app
