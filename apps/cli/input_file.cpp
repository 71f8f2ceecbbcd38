#include "apps/cli/input_file.hpp"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <memory>
#include <optional>
#include <system_error>

#include "apps/cli/io.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::app {
namespace {

constexpr size_t kMaxFileBytes = size_t{1} << 30;
constexpr size_t kMaxStreamBytes = size_t{256} << 20;  // Its size shows only once it is in memory.
constexpr size_t kLongStreamBytes = size_t{8} << 20;

bool stdin_was_read = false;

void require_read(bool succeeded, const std::string& path) {
  if (succeeded) return;
  const int code = errno;
  sdk::fail(code == ENOENT ? sdk::Status::kNotFound : sdk::Status::kIoError, input_name(path), ": ",
            std::generic_category().message(code));
}

bool is_stdin(const struct stat& file) {
  struct stat input {};
  return ::fstat(STDIN_FILENO, &input) == 0 && input.st_dev == file.st_dev && input.st_ino == file.st_ino;
}

// Waits for a stream, and says so once if it has not ended after a few seconds.
class StreamWaiter {
 public:
  StreamWaiter(int descriptor, std::string notice) : descriptor_(descriptor), notice_(std::move(notice)) {}

  void wait() {
    pollfd input{descriptor_, POLLIN, 0};
    if (notice_) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(due_ - std::chrono::steady_clock::now());
      if (left.count() > 0 && ::poll(&input, 1, left.count()) != 0) return;
      sdk::inform(*notice_);
      notice_.reset();
    }
    ::poll(&input, 1, -1);  // A parent may have left the stream non-blocking.
  }

 private:
  int descriptor_;
  std::optional<std::string> notice_;
  std::chrono::steady_clock::time_point due_ = std::chrono::steady_clock::now() + std::chrono::seconds(3);
};

}  // namespace

std::string read_input(const std::string& path, const InputRules& rules) {
  if (path == "-" && stdin_was_read)
    sdk::fail(sdk::Status::kBadArgument, "standard input is named twice, and can be read only once");
  const auto close = [](FILE* opened) { return opened == stdin ? 0 : std::fclose(opened); };
  const std::unique_ptr<FILE, decltype(close)> file(path == "-" ? stdin : std::fopen(path.c_str(), "rbe"));
  require_read(file != nullptr, path);
  const int descriptor = ::fileno(file.get());
  struct stat status {};
  require_read(::fstat(descriptor, &status) == 0, path);
  stdin_was_read |= is_stdin(status);

  const bool sized = S_ISREG(status.st_mode);
  const size_t max_bytes = std::min(rules.most_bytes, sized ? kMaxFileBytes : kMaxStreamBytes);
  const auto require_fit = [&](size_t byte_count) {
    if (byte_count <= max_bytes) return;
    sdk::fail(rules.too_long, input_name(path), " is longer than the limit of ", format_bytes(max_bytes));
  };
  require_fit(status.st_size);
  std::string text;
  text.reserve(status.st_size);
  StreamWaiter waiter(descriptor, sdk::concat("waiting for the end of ", input_name(path), rules.advice));
  char buffer[1 << 16];
  while (true) {
    if (!sized) waiter.wait();
    const ssize_t count = ::read(descriptor, buffer, sizeof buffer);
    if (count == 0) break;
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    require_read(count > 0, path);
    require_fit(text.size() + count);
    // Growing by steps would touch twice the memory. Pages that stay unused cost nothing.
    if (!sized && text.size() > kLongStreamBytes) text.reserve(max_bytes);
    text.append(buffer, count);
  }
  require_utf8(input_name(path), text);
  text.erase(0, text.size() - sdk::without_bom(text).size());
  return text;
}

bool was_stdin_read() { return stdin_was_read; }

std::string input_name(const std::string& path) { return path == "-" ? "standard input" : path; }

}  // namespace aprhost::app
