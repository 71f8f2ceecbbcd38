#include "libs/convert/destination.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/file_draft.hpp"

namespace aprhost::convert {
namespace {

namespace fs = std::filesystem;
using sdk::fail;
using sdk::Status;

void require(bool succeeded, std::string_view action) {
  if (!succeeded) fail(Status::kIoError, "cannot ", action, ": ", std::generic_category().message(errno));
}

// Absolute, with no slash at its end. A link to a folder stands for that folder.
std::string resolve(const std::string& path, bool folder) {
  if (path.empty()) fail(Status::kBadArgument, "the output's name is empty");
  const fs::path full = folder ? fs::weakly_canonical(fs::absolute(path)) : fs::absolute(path);
  return full.has_filename() ? full : full.parent_path();
}

dev_t device_of(const fs::path& path) {
  struct stat status {};
  require(::stat(path.c_str(), &status) == 0, "look at " + path.string());
  return status.st_dev;
}

void require_free(const std::string& path, bool folder, bool replace) {
  const fs::file_status status = fs::symlink_status(path);
  if (!fs::exists(status)) return;
  if (folder ? !fs::is_directory(status) : !fs::is_regular_file(status) && !fs::is_symlink(status)) {
    fail(Status::kCheckFailed, "it exists and is not a ", folder ? "folder" : "file");
  }
  if (folder && (fs::equivalent(path, ".") || device_of(path) != device_of(fs::path(path).parent_path()))) {
    fail(Status::kCheckFailed,
         "a folder is replaced as a whole, which the current one or a mount point cannot be; name a new one "
         "inside it");
  }
  if (!replace && !(folder && fs::is_empty(path)))
    fail(Status::kCheckFailed, "it exists; --force replaces it");
}

std::string make_work_folder(const std::string& path, bool folder, bool replace) {
  require_free(path, folder, replace);
  fs::create_directories(fs::path(path).parent_path());
  std::string work_path = path + ".aprhost-partial";
  require(::mkdir(work_path.c_str(), 0700) == 0 || errno == EEXIST, "make " + work_path);
  return work_path;
}

}  // namespace

Destination::Descriptor::Descriptor(const std::string& path, int flags)
    : number_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {
  require(number_ >= 0, "open " + path);
}

Destination::Descriptor::~Descriptor() { ::close(number_); }

Destination::File::File(const std::string& path) : descriptor(path, O_WRONLY | O_CREAT | O_EXCL) {}

Destination::Destination(const std::string& path, bool folder, bool replace)
    : path_(resolve(path, folder)),
      folder_(folder),
      replace_(replace),
      work_path_(make_work_folder(path_, folder, replace)),
      draft_path_(work_path_ + "/draft"),
      lock_(work_path_, O_RDONLY | O_DIRECTORY | O_NOFOLLOW) {
  if (::flock(lock_.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    fail(Status::kCheckFailed, "another conversion is writing it");
  }
  fs::remove_all(draft_path_);
  if (folder) fs::create_directory(draft_path_);
}

Destination::~Destination() {
  files_.clear();
  std::error_code ignored;
  fs::remove_all(draft_path_, ignored);
  fs::remove(work_path_, ignored);
}

void Destination::write(std::string_view name, uint64_t offset, std::string_view bytes) {
  constexpr uint64_t kSendBytes = 16 << 20;
  const fs::path relative(name);
  if (name.empty() == folder_ || name.find('\0') != std::string_view::npos || relative.is_absolute() ||
      std::count(relative.begin(), relative.end(), "..") != 0) {
    fail(Status::kMalformed, "'", name, "' is not a name for a file of the output");
  }
  if (relative.has_parent_path()) fs::create_directories(draft_path_ / relative.parent_path());
  File& file =
      files_.try_emplace(std::string(name), folder_ ? sdk::concat(draft_path_, '/', name) : draft_path_)
          .first->second;
  while (!bytes.empty()) {
    const ssize_t written = ::pwrite(file.descriptor.number(), bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    require(written > 0, "write");
    bytes.remove_prefix(written);
    offset += written;
  }
  file.end = std::max(file.end, offset);
  // The disk works while the rest is made. This is only a hint: `commit` sees any failure.
  if (file.end - file.sent >= kSendBytes) {
    const uint64_t whole = file.end / kSendBytes * kSendBytes;
    ::sync_file_range(file.descriptor.number(), file.sent, whole - file.sent, SYNC_FILE_RANGE_WRITE);
    file.sent = whole;
  }
}

uint64_t Destination::byte_count() const {
  uint64_t sum = 0;
  for (const auto& file : files_) sum += file.second.end;
  return sum;
}

void Destination::commit() {
  for (const auto& file : files_) require(::fsync(file.second.descriptor.number()) == 0, "flush");
  if (folder_) require(::fsync(Descriptor(draft_path_, O_RDONLY).number()) == 0, "flush");
  require_free(path_, folder_, replace_);
  // A folder with files in it cannot be renamed over. It changes places with the draft, and goes as that
  // would.
  if (folder_ && fs::exists(path_) && !fs::is_empty(path_)) {
    fs::permissions(draft_path_, fs::status(path_).permissions());
    require(::renameat2(AT_FDCWD, draft_path_.c_str(), AT_FDCWD, path_.c_str(), RENAME_EXCHANGE) == 0,
            "replace the folder in one step (remove it first)");
  } else if (fs::is_symlink(path_)) {
    // The link itself is replaced. What it leads to may be shared, as a file of the hub's cache is.
    require(::rename(draft_path_.c_str(), path_.c_str()) == 0, "rename");
  } else {
    sdk::put_in_place(draft_path_, path_);
  }
  require(::fsync(Descriptor(fs::path(path_).parent_path(), O_RDONLY).number()) == 0, "flush its folder");
}

}  // namespace aprhost::convert
