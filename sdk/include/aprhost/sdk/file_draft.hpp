// Writing beside a file and then renaming, so that a reader finds the old content or the new, never a part.
//
// A symbolic link stays, and the file behind it is replaced. That file's mode, access list and, where the
// process may set it, owner stay too. Failures throw kIoError, naming the file, and leave it as it was.
#pragma once

#include <string>
#include <string_view>

namespace aprhost::sdk {

// Makes or replaces the file at `path`.
void replace_file(const std::string& path, std::string_view content);

// The same, piece by piece. The draft has a fresh name, and goes with this object unless it was committed.
class FileDraft {
 public:
  // Throws if the path holds anything but a regular file that this process may write.
  explicit FileDraft(std::string path);
  FileDraft(const FileDraft&) = delete;
  FileDraft& operator=(const FileDraft&) = delete;
  ~FileDraft();

  void append(std::string_view bytes);
  void commit();

 private:
  std::string path_;
  std::string draft_path_;  // Empty once it is committed.
  int descriptor_ = -1;
};

// For a caller that keeps its own draft, such as a download that can be resumed.

// The absolute path that writing to `path` reaches, whether or not a file is there yet. A draft must be on
// its file system.
std::string follow_links(const std::string& path);
// Flushes the file or folder `draft` to the disk, and renames it over what `path` leads to.
void put_in_place(const std::string& draft, const std::string& path);

}  // namespace aprhost::sdk
