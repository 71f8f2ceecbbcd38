#include "libs/hub/blob.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "aprhost/sdk/log.hpp"
#include "libs/hub/digest.hpp"
#include "libs/hub/files.hpp"

namespace aprhost::hub {
namespace {

// A download under way. Where locks do not work, several processes may have it open, so it is never emptied,
// each byte goes to its own position, and one that is there already is left alone.
class Partial {
 public:
  explicit Partial(std::string path)
      : path_(std::move(path)),
        descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666)) {
    check(descriptor_);
  }
  Partial(const Partial&) = delete;
  Partial& operator=(const Partial&) = delete;
  ~Partial() { ::close(descriptor_); }

  const std::string& path() const { return path_; }
  uint64_t size() const { return check(::lseek(descriptor_, 0, SEEK_END)); }

  void write(uint64_t position, std::string_view bytes) const {
    for (uint64_t done = std::max(size(), position) - position; done < bytes.size();) {
      done += check(::pwrite(descriptor_, bytes.data() + done, bytes.size() - done,
                             static_cast<off_t>(position + done)));
    }
  }

  // False if another process has renamed or removed it.
  bool has_its_name() const {
    struct stat named {};
    struct stat open {};
    return ::stat(path_.c_str(), &named) == 0 && ::fstat(descriptor_, &open) == 0 &&
           named.st_ino == open.st_ino;
  }

  bool publish(const std::string& path) const {
    check(::fsync(descriptor_));
    if (!has_its_name()) return false;
    const int result = std::rename(path_.c_str(), path.c_str());
    return (result == 0 || errno != ENOENT) && check(result) == 0;
  }

  void discard() const {
    if (has_its_name()) ::unlink(path_.c_str());
  }

 private:
  uint64_t check(int64_t result) const {
    if (result < 0) check_written({errno, std::generic_category()}, path_);
    return result;
  }

  std::string path_;
  int descriptor_;
};

// Whether the file then has the right size.
bool download_rest(Remote& remote, const RemoteFile& file, const Partial& partial, const Progress& progress) {
  const auto write = [&](uint64_t position, std::string_view bytes) {
    const uint64_t end = position + bytes.size();
    if (end > file.size.value_or(end)) {
      partial.discard();
      sdk::fail(sdk::Status::kCheckFailed, "the hub sent more than the ", *file.size,
                " bytes that it announced");
    }
    partial.write(position, bytes);
    progress(file.name, end, file.size.value_or(end));
  };
  return remote.download(file, partial.size(), std::nullopt, write) &&
         partial.size() == file.size.value_or(partial.size());
}

// Into the file that a later run can resume.
bool download_shared(Remote& remote, const RemoteFile& file, const std::string& shared,
                     const std::string& path, const Progress& progress) {
  if (::access(shared.c_str(), W_OK) != 0 && errno == EACCES) return false;  // Another user's.
  if (std::error_code absent; std::filesystem::is_symlink(shared, absent)) return false;
  const Partial partial(shared);
  try {
    if (download_rest(remote, file, partial, progress) && matches_etag(shared, file, progress))
      return partial.publish(path);
  } catch (const sdk::Error&) {
    if (partial.has_its_name() || !holds(path, file, false, progress)) throw;
  }
  partial.discard();
  return false;
}

// From the start, in case the fault lay in what another run wrote.
void download_alone(Remote& remote, const RemoteFile& file, const std::string& path,
                    const Progress& progress) {
  const Partial partial(unique_path(path, ".incomplete"));
  try {
    const bool whole = download_rest(remote, file, partial, progress);
    if (!whole || !matches_etag(partial.path(), file, progress)) {
      if (!whole || has_strong_etag(file)) {
        sdk::fail(sdk::Status::kCheckFailed, "twice the download did not have the size and hash (", file.etag,
                  ") that the hub announced");
      }
      sdk::warn(file.name, " is checked only by its size, since its ETag is not its MD5");
    }
    if (!partial.publish(path)) check_written({ENOENT, std::generic_category()}, partial.path());
  } catch (...) {
    partial.discard();
    throw;
  }
}

}  // namespace

bool holds(const std::string& path, const RemoteFile& file, bool rehash, const Progress& progress) {
  std::error_code absent;
  const uint64_t size = std::filesystem::file_size(path, absent);
  return !absent && size == file.size.value_or(size) && (!rehash || matches_etag(path, file, progress));
}

std::string partial_path(const Cache& cache, const RemoteFile& file) {
  return cache.blob_path(blob_name(file) + ".incomplete");
}

bool store_blob(Remote& remote, const Cache& cache, const RemoteFile& file, bool rehash,
                const Progress& progress) {
  cache.prepare();
  const std::string blob = blob_name(file);
  const FileLock lock(cache.lock_path(blob), "downloading " + file.name);
  const std::string path = cache.blob_path(blob);
  if (holds(path, file, rehash, progress)) return false;
  if (::access(path.c_str(), F_OK) == 0)
    sdk::warn(file.name, " is damaged in the cache; downloading it again");

  sdk::log(
      file.size >= 1 << 24 ? APRH_LOG_INFO : APRH_LOG_DEBUG,
      sdk::concat("downloading ", file.name, file.size ? sdk::concat(" (", *file.size >> 20, " MiB)") : ""));
  // A process that the lock did not hold off may have finished first.
  if (!download_shared(remote, file, partial_path(cache, file), path, progress) &&
      !holds(path, file, true, progress))
    download_alone(remote, file, path, progress);
  return true;
}

}  // namespace aprhost::hub
