#include "aprhost/sdk/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <mutex>
#include <optional>
#include <system_error>
#include <vector>

#include "aprhost/abi/draft/mapping.h"
#include "aprhost/abi/format.h"
#include "aprhost/sdk/boundary.hpp"
#include "aprhost/sdk/error.hpp"
#include "mapping_guard.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace aprhost::sdk {
namespace {

[[noreturn]] void fail_from_errno(const std::string& path) {
  const int code = errno;
  fail(code == ENOENT || code == ENOTDIR ? Status::kNotFound : Status::kIoError, path, ": ",
       std::generic_category().message(code));
}

struct Descriptor {
  ~Descriptor() {
    if (number >= 0) ::close(number);
  }
  int number;
};

// Each shard of a model stays open, and some models have more than the usual soft limit of 1,024 files.
int open_for_reading(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  constexpr int kFlags = O_RDONLY | O_CLOEXEC | O_NONBLOCK;
  constexpr rlim_t kSpareFiles = 64;
  const int number = ::open(path.c_str(), kFlags);
  rlimit files{};
  if (number >= 0 && ::getrlimit(RLIMIT_NOFILE, &files) == 0 && number + kSpareFiles > files.rlim_cur) {
    files.rlim_cur = std::min(2 * files.rlim_cur, files.rlim_max);
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
  return number;
}

bool is_same_time(const timespec& a, const timespec& b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

uint64_t page_bytes() { return static_cast<uint64_t>(::sysconf(_SC_PAGESIZE)); }

// The rest of a file's last page can be read, which would hide an overrun from AddressSanitizer.
void guard_tail([[maybe_unused]] std::string_view content, [[maybe_unused]] bool guarded) {
#ifdef __SANITIZE_ADDRESS__
  const auto mark = guarded ? __asan_poison_memory_region : __asan_unpoison_memory_region;
  mark(content.data() + content.size(), -content.size() % page_bytes());
#endif
}

}  // namespace

// The open file, and what tells whether it is still the same.
class MappedFile::Handle {
 public:
  explicit Handle(const std::string& path) : path_(path), file_{open_for_reading(path)}, opened_(status()) {
    if (!S_ISREG(opened_.st_mode)) fail(Status::kNotFound, path, ": not a regular file");
  }

  int number() const { return file_.number; }
  uint64_t size() const { return opened_.st_size; }

  // A writer sets the file's times before it changes a byte, so a check that follows the copy vouches for it.
  // Returns the change time.
  timespec read(uint64_t offset, std::span<std::byte> out) const {
    while (!out.empty()) {
      const ssize_t count = ::pread(file_.number, out.data(), out.size(), static_cast<off_t>(offset));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail(Status::kIoError, path_, ": ", std::generic_category().message(errno));
      if (count == 0) refuse();
      offset += count;
      out = out.subspan(count);
    }
    const struct stat now = status();
    if (now.st_size != opened_.st_size || !is_same_time(now.st_mtim, opened_.st_mtim)) refuse();
    return now.st_ctim;
  }

  // `cp -p` can leave the size and the modification time as they were. It still sets the change time, but so
  // do `chmod`, `mv` and `rm`, so a sample of the bytes tells them apart.
  void compare_sample(const timespec& change_time) {
    constexpr uint64_t kPlaces = 64;
    if (has_sample_ && is_same_time(change_time, opened_.st_ctim)) return;
    const std::lock_guard lock(mutex_);
    if (has_sample_ && is_same_time(change_time, sampled_at_)) return;
    const uint64_t length = std::min<uint64_t>(size(), 256);
    std::vector<std::byte> sample(kPlaces * length);
    for (uint64_t i = 0; i < kPlaces; ++i)
      read((size() - length) / (kPlaces - 1) * i, std::span(sample).subspan(i * length, length));
    if (has_sample_ && sample != sample_) refuse();
    sample_ = std::move(sample);
    sampled_at_ = change_time;
    has_sample_ = true;
  }

  void guard_mapping(std::string_view content) {
    if (!has_sample_) compare_sample(read(0, {}));  // Later bytes are compared with these.
    const std::lock_guard lock(mutex_);
    if (!guard_) guard_.emplace(content);
  }

  const aprh_mapped_file* mapped_file() const { return &mapped_file_; }

 private:
  void verify() {
    compare_sample(read(0, {}));
    if (guard_ && guard_->has_lost_pages())
      fail(Status::kIoError, path_, ": a part of the file could not be read");
  }

  struct stat status() const {
    struct stat result {};
    if (file_.number < 0 || ::fstat(file_.number, &result) != 0) fail_from_errno(path_);
    return result;
  }

  [[noreturn]] void refuse() const {
    fail(Status::kIoError, path_,
         " has changed since it was opened, so it must be loaded again. To replace a file that is in use, "
         "write "
         "the new one under another name and then rename it");
  }

  std::string path_;
  Descriptor file_;
  struct stat opened_;
  std::mutex mutex_;
  std::atomic<bool> has_sample_ = false;
  std::vector<std::byte> sample_;
  timespec sampled_at_{};
  std::optional<MappingGuard> guard_;
  const aprh_mapped_file mapped_file_ = {
      this, [](const void* self, aprh_error* error) {
        return guard(error, [&] { unwrap<Handle>(const_cast<void*>(self)).verify(); });
      }};
};

MappedFile::MappedFile(std::string path, std::string_view content, std::unique_ptr<Handle> handle)
    : path_(std::move(path)), content_(content), handle_(std::move(handle)) {}

std::shared_ptr<const MappedFile> MappedFile::open(const std::string& path) {
  auto handle = std::make_unique<Handle>(path);
  std::string_view content;
  if (const size_t size = handle->size()) {
    const void* address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, handle->number(), 0);
    if (address == MAP_FAILED) fail_from_errno(path);
    content = {static_cast<const char*>(address), size};
    guard_tail(content, true);
  }
  std::shared_ptr<const MappedFile> file(new MappedFile(path, content, std::move(handle)));
  file->detach(APRH_FORMAT_HEAD_BYTES);  // Everything that opens a file looks at its start.
  return file;
}

MappedFile::~MappedFile() {
  if (content_.empty()) return;
  handle_.reset();  // Its guard must not outlast the addresses.
  guard_tail(content_, false);
  ::munmap(const_cast<char*>(content_.data()), content_.size());
}

void MappedFile::read(uint64_t offset, std::span<std::byte> out) const {
  handle_->compare_sample(handle_->read(offset, out));
}

const aprh_mapped_file* MappedFile::mapping(bool will_read) const {
  if (will_read) handle_->guard_mapping(content_);
  return handle_->mapped_file();
}

void MappedFile::detach(uint64_t byte_count) const {
  const uint64_t length = (std::min(byte_count, size()) + page_bytes() - 1) / page_bytes() * page_bytes();
  if (length <= detached_bytes_) return;
  const uint64_t offset = detached_bytes_;
  auto* start = reinterpret_cast<std::byte*>(const_cast<char*>(content_.data())) + offset;
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_POPULATE;
  if (::mmap(start, length - offset, PROT_READ | PROT_WRITE, kFlags, -1, 0) == MAP_FAILED)
    fail_from_errno(path_);
  detached_bytes_ = length;
  handle_->read(offset, {start, std::min(length, size()) - offset});
  guard_tail(content_, true);
}

void MappedFile::evict(uint64_t offset, uint64_t byte_count) const {
  // Detached pages would come back as zeros.
  const uint64_t begin = std::max(offset - offset % page_bytes(), detached_bytes_);
  if (byte_count != 0 && begin < offset + byte_count) {
    ::madvise(const_cast<char*>(content_.data()) + begin, offset + byte_count - begin, MADV_DONTNEED);
  }
}

}  // namespace aprhost::sdk
