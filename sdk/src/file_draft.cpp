#include "aprhost/sdk/file_draft.hpp"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <random>

#include "aprhost/sdk/error.hpp"

namespace aprhost::sdk {
namespace {

void require_written(bool succeeded, const std::string& path) {
  if (succeeded) return;
  fail(Status::kIoError, "cannot write ", path, ": ", std::generic_category().message(errno));
}

// Gives the open draft to those who can use the file at `path`, if there is one, and to nobody else.
void copy_access(const std::string& path, int draft) {
  struct stat old {};
  if (::stat(path.c_str(), &old) != 0) return;
  const bool has_group = ::fchown(draft, old.st_uid, old.st_gid) == 0 ||
                         ::fchown(draft, static_cast<uid_t>(-1), old.st_gid) == 0;
  constexpr const char* kAccessList = "system.posix_acl_access";
  std::string list(XATTR_SIZE_MAX, '\0');
  if (const ssize_t size = ::getxattr(path.c_str(), kAccessList, list.data(), list.size()); size > 0) {
    require_written(::fsetxattr(draft, kAccessList, list.data(), size, 0) == 0, path);
  } else {
    ::fremovexattr(draft, kAccessList);  // One that it has from its folder.
  }
  // It fails only on a file system without modes, where there is none to keep.
  ::fchmod(draft, old.st_mode & (has_group ? 07777 : 0707));
}

}  // namespace

std::string follow_links(const std::string& path) {
  constexpr int kMostLinks = 40;  // As for the kernel.
  std::error_code error;
  std::filesystem::path target = std::filesystem::absolute(path, error);
  for (int count = 0; count <= kMostLinks; ++count) {
    const std::filesystem::path next = std::filesystem::read_symlink(target, error);
    if (error) return target;
    target = target.parent_path() / next;
  }
  fail(Status::kIoError, "cannot write ", path, ": ", std::generic_category().message(ELOOP));
}

void put_in_place(const std::string& draft, const std::string& path) {
  const std::string target = follow_links(path);
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(draft.c_str(), "re"), std::fclose);
  require_written(file != nullptr, path);
  copy_access(path, ::fileno(file.get()));
  require_written(::fsync(::fileno(file.get())) == 0 && std::rename(draft.c_str(), target.c_str()) == 0,
                  path);
}

FileDraft::FileDraft(std::string path) : path_(std::move(path)) {
  struct stat old {};
  const bool exists = ::stat(path_.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) fail(Status::kIoError, "cannot write ", path_, ": it is not a file");
  // Not after another error: the kernel may have refused to follow a stranger's link in a shared folder.
  require_written(exists ? ::access(path_.c_str(), W_OK) == 0 : errno == ENOENT, path_);
  const std::filesystem::path folder = std::filesystem::path(follow_links(path_)).parent_path();
  std::random_device random;
  draft_path_ = folder / concat(".aprhost-draft-", random(), '-', random());
  // Not mkstemp, since a new file takes its mode from the umask. One that replaces is private until it does.
  descriptor_ = ::open(draft_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, exists ? 0600 : 0666);
  require_written(descriptor_ >= 0, path_);
}

FileDraft::~FileDraft() {
  ::close(descriptor_);
  if (!draft_path_.empty()) ::unlink(draft_path_.c_str());
}

void FileDraft::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    require_written(count > 0, path_);
    bytes.remove_prefix(count);
  }
}

void FileDraft::commit() {
  // A network file system reports a failed write only to the descriptor that made it.
  require_written(::fdatasync(descriptor_) == 0, path_);
  put_in_place(draft_path_, path_);
  draft_path_.clear();
}

void replace_file(const std::string& path, std::string_view content) {
  FileDraft draft(path);
  draft.append(content);
  draft.commit();
}

}  // namespace aprhost::sdk
