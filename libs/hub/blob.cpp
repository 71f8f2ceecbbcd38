#include "libs/hub/blob.hpp"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/mapped_file.hpp"

namespace aprhost::hub {
namespace {

using sdk::Status;

// A file that is only ever appended to or emptied.
class OpenFile {
 public:
  explicit OpenFile(std::string path)
      : path_(std::move(path)),
        descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
    check(descriptor_);
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { ::close(descriptor_); }

  const std::string& path() const { return path_; }
  uint64_t size() const { return check(::lseek(descriptor_, 0, SEEK_END)); }
  void clear() const { check(::ftruncate(descriptor_, 0)); }

  void append(std::string_view bytes) const {
    while (!bytes.empty()) bytes.remove_prefix(check(::write(descriptor_, bytes.data(), bytes.size())));
  }

  void flush_and_rename(const std::string& path) const {
    check(::fsync(descriptor_));
    check(std::rename(path_.c_str(), path.c_str()));
  }

  // The lock of Python's filelock, held until the file is closed.
  void lock(const std::string& purpose) const {
    if (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return;
    if (errno == EWOULDBLOCK) sdk::inform("waiting for another process that is downloading ", purpose);
    check(::flock(descriptor_, LOCK_EX));
  }

 private:
  uint64_t check(int64_t result) const {
    if (result < 0)
      sdk::fail(Status::kIoError, "cannot write ", path_, ": ", std::generic_category().message(errno));
    return result;
  }

  std::string path_;
  int descriptor_;
};

std::string hash_of(const std::string& path, const RemoteFile& file, const Progress& progress) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  const bool git = file.hash.size() == 40;
  if (!context || EVP_DigestInit(context.get(), git ? EVP_sha1() : EVP_sha256()) != 1) {
    sdk::fail(Status::kFailed, "OpenSSL cannot compute ", git ? "SHA-1" : "SHA-256");
  }
  const auto mapped = sdk::MappedFile::open(path);
  if (git) {
    const std::string header = sdk::concat("blob ", mapped->size(), '\0');
    EVP_DigestUpdate(context.get(), header.data(), header.size());
  }
  constexpr uint64_t kChunkBytes = 8 << 20;
  for (uint64_t offset = 0; offset < mapped->size(); offset += kChunkBytes) {
    const std::string_view chunk = mapped->content().substr(offset, kChunkBytes);
    EVP_DigestUpdate(context.get(), chunk.data(), chunk.size());
    mapped->evict(offset, chunk.size());
    progress("checking " + file.name, offset + chunk.size(), mapped->size());
  }
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned digest_bytes = 0;
  EVP_DigestFinal(context.get(), digest, &digest_bytes);
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string hex;
  for (unsigned i = 0; i < digest_bytes; ++i) hex += {kDigits[digest[i] >> 4], kDigits[digest[i] & 15]};
  return hex;
}

// Appends the rest of the file to `partial`.
void download_rest(Remote& remote, const RemoteFile& file, const OpenFile& partial,
                   const Progress& progress) {
  uint64_t position = 0;
  bool first_piece = true;
  const auto offset = [&] {
    first_piece = true;
    return position = partial.size();
  };
  const auto receive = [&](const Response& response, std::string_view bytes) {
    // A server may ignore the range and send everything.
    if (std::exchange(first_piece, false) && response.status == 200) {
      partial.clear();
      position = 0;
    }
    position += bytes.size();
    if (position > file.size) {
      partial.clear();
      sdk::fail(Status::kCheckFailed, "the hub sent more than the ", file.size, " bytes that it announced");
    }
    partial.append(bytes);
    progress(file.name, position, file.size);
  };
  // A body with no stated length can end early without an error.
  for (uint64_t before = partial.size(); before < file.size; before = partial.size()) {
    if (!remote.download(file, {.receive = receive, .offset = offset}) || partial.size() <= before) return;
  }
}

}  // namespace

bool holds(const std::string& path, const RemoteFile& file, bool rehash, const Progress& progress) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 && static_cast<uint64_t>(status.st_size) == file.size &&
         (!rehash || hash_of(path, file, progress) == file.hash);
}

bool store_blob(Remote& remote, const Cache& cache, const RemoteFile& file, bool rehash,
                const Progress& progress) {
  cache.prepare();
  const OpenFile lock(cache.lock_path(file.hash));
  lock.lock(file.name);
  const std::string path = cache.blob_path(file.hash);
  if (holds(path, file, rehash, progress)) return false;
  if (::access(path.c_str(), F_OK) == 0)
    sdk::warn(file.name, " is damaged in the cache; downloading it again");

  sdk::log(file.size >= 1 << 24 ? APRH_LOG_INFO : APRH_LOG_DEBUG,
           sdk::concat("downloading ", file.name, " (", file.size >> 20, " MiB)"));
  const OpenFile partial(path + ".incomplete");
  // The second try starts from nothing, in case the fault was in what an earlier run left.
  for (int attempt = 0; attempt < 2; ++attempt) {
    download_rest(remote, file, partial, progress);
    if (holds(partial.path(), file, true, progress)) {
      partial.flush_and_rename(path);
      return true;
    }
    partial.clear();
  }
  ::unlink(partial.path().c_str());
  sdk::fail(Status::kCheckFailed, "twice the download did not have the size (", file.size,
            " bytes) and hash (", file.hash, ") that the hub announced");
}

}  // namespace aprhost::hub
