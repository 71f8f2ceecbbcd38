// Writing files in folders that other processes, users and machines share. Failures throw kIoError.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <system_error>

namespace aprhost::hub {

void check_written(const std::error_code& error, const std::string& path);
void make_folder(const std::filesystem::path& path);

// A name beside `path` that no other process uses.
std::string unique_path(const std::string& path, std::string_view ending);

// Replaces `path` with what `make` puts at a temporary path beside it. Unlike sdk::replace_file, it replaces
// a link itself, and needs no leave to write the old file, which may be another user's.
void replace_entry(const std::filesystem::path& path,
                   const std::function<std::error_code(const std::filesystem::path& temporary)>& make);

// The lock of Python's filelock. Some file systems have no locks, or ones that hold on one machine only, so
// it only saves work: nothing may rely on it.
class FileLock {
 public:
  // Waits for its holder, after saying that another process is `doing` something.
  FileLock(const std::string& path, std::string_view doing);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  int descriptor_;
};

}  // namespace aprhost::hub
