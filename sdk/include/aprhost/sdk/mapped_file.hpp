// A regular file, mapped read-only.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace aprhost::sdk {

class MappedFile {
 public:
  // Throws kNotFound or kIoError, naming the file.
  static std::shared_ptr<const MappedFile> open(const std::string& path);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::string& path() const { return path_; }
  std::string_view content() const { return content_; }
  uint64_t size() const { return content_.size(); }

  // Drops the range's pages from this process. Reading them maps them again.
  void evict(uint64_t offset, uint64_t byte_count) const;

 private:
  MappedFile(std::string path, std::string_view content) : path_(std::move(path)), content_(content) {}

  std::string path_;
  std::string_view content_;
};

}  // namespace aprhost::sdk
