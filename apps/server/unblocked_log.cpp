#include "apps/server/unblocked_log.hpp"

#include <poll.h>
#include <unistd.h>

#include <climits>
#include <csignal>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/text.hpp"
#include "core/host.hpp"

namespace aprhost::server {
namespace {

// O_NONBLOCK would affect every process that shares the stream. A pipe that polls as writable takes PIPE_BUF
// bytes without waiting.
bool write_without_waiting(std::string_view text) {
  while (!text.empty()) {
    pollfd stream{STDERR_FILENO, POLLOUT, 0};
    if (::poll(&stream, 1, 0) != 1) return false;
    const std::string_view piece = text.substr(0, PIPE_BUF);
    const ssize_t written = ::write(STDERR_FILENO, piece.data(), piece.size());
    if (written <= 0) return false;
    text.remove_prefix(written);
  }
  return true;
}

}  // namespace

void unblock_log() {
  std::signal(SIGPIPE, SIG_IGN);
  core::redirect_log([dropped_count = size_t{0}](bool is_warning, std::string_view message) mutable {
    const std::string gap =
        dropped_count == 0 ? "" : sdk::concat("warning: stderr was full; lines lost: ", dropped_count, '\n');
    const std::string line =
        sdk::concat(gap, is_warning ? "warning: " : "", sdk::printable(message, "\n"), '\n');
    dropped_count = write_without_waiting(line) ? 0 : dropped_count + 1;
  });
}

}  // namespace aprhost::server
