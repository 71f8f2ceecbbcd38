// A regular file, mapped read-only.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct aprh_mapped_file;

namespace aprhost::sdk {

class MappedFile {
 public:
  // Throws kNotFound or kIoError, naming the file.
  static std::shared_ptr<const MappedFile> open(const std::string& path);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::string& path() const { return path_; }
  // It follows the file: it changes if that is overwritten, and raises SIGBUS if that is truncated. So it is
  // for what is read at once. Use `read`, `detach` or `mapping` for the rest.
  std::string_view content() const { return content_; }
  uint64_t size() const { return content_.size(); }

  // Copies bytes as they were when the file was opened, or throws kIoError if it has been written to since.
  // Renaming or removing the file changes nothing. [thread-safe]
  void read(uint64_t offset, std::span<std::byte> out) const;
  // Puts a copy in place of the first bytes of `content`, at the same address, so that they no longer follow
  // the file. Call it before the file is shared between threads.
  void detach(uint64_t byte_count) const;

  // For those who keep reading `content`, as aprhost/abi/draft/mapping.h describes. After a call with
  // `will_read` it raises no signal, and the result can be verified. [thread-safe]
  const aprh_mapped_file* mapping(bool will_read) const;

  // Drops the range's pages from this process. Reading them maps them again.
  void evict(uint64_t offset, uint64_t byte_count) const;

 private:
  class Handle;

  MappedFile(std::string path, std::string_view content, std::unique_ptr<Handle> handle);

  std::string path_;
  std::string_view content_;
  std::unique_ptr<Handle> handle_;
  mutable uint64_t detached_bytes_ = 0;
};

}  // namespace aprhost::sdk
