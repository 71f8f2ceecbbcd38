// A file or folder that gets its name only when it is whole. All of a conversion's writing to disk is here.
//
// The work lies in a locked folder beside it, NAME.aprhost-partial. That goes when this object does or, after
// a kill, with the next conversion to the same name.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace aprhost::convert {

// Errors are kIoError or, for a refusal, kCheckFailed. The caller puts the path in front.
class Destination {
 public:
  // Throws if the path is taken, by anything but an empty folder for a folder, unless `replace` is set.
  Destination(const std::string& path, bool folder, bool replace);
  Destination(const Destination&) = delete;
  Destination& operator=(const Destination&) = delete;
  ~Destination();

  // `file` is a plain name inside a folder, and empty otherwise.
  void write(std::string_view file, uint64_t offset, std::string_view bytes);
  // Where the output can be read before it has its name.
  const std::string& draft_path() const { return draft_path_; }
  uint64_t byte_count() const;

  // Flushes the output to the disk and gives it its name.
  void commit();

 private:
  class Descriptor {
   public:
    Descriptor(const std::string& path, int flags);
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor();
    int number() const { return number_; }

   private:
    int number_;
  };
  struct File {
    explicit File(const std::string& path);
    Descriptor descriptor;
    uint64_t end = 0;
    uint64_t sent = 0;  // The bytes before this are on their way to the disk.
  };

  std::string path_;
  bool folder_;
  bool replace_;
  std::string work_path_;
  std::string draft_path_;
  Descriptor lock_;
  std::map<std::string, File, std::less<>> files_;
};

}  // namespace aprhost::convert
