#include "apps/cli/terminal/progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "apps/cli/io.hpp"
#include "apps/cli/signals.hpp"
#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::app {
namespace {

constexpr std::chrono::milliseconds kInterval(100);
constexpr size_t kBarColumns = 20;

bool can_draw() {
  const char* kind = std::getenv("TERM");
  return ::isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

size_t terminal_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// "1:05"
std::string format_duration(double seconds) {
  const auto whole = static_cast<uint64_t>(std::min(seconds, 1e6));
  return sdk::concat(whole / 60, whole % 60 < 10 ? ":0" : ":", whole % 60);
}

}  // namespace

ProgressBar::ProgressBar(bool enabled, Unit unit) : enabled_(enabled && can_draw()), unit_(unit) {}

ProgressBar::~ProgressBar() { clear(); }

void ProgressBar::clear() {
  if (visible_) std::fputs("\x1b[K", stderr);
  visible_ = false;
}

std::string ProgressBar::format(uint64_t amount) const {
  return unit_ == Unit::kBytes ? format_bytes(amount) : sdk::concat(amount, " tokens");
}

void ProgressBar::update(std::string_view label, uint64_t done, uint64_t total) {
  stop_if_signalled();
  if (!enabled_) return;
  const std::scoped_lock lock(mutex_);
  if (done >= total) {
    total_ = 0;
    return clear();
  }
  const Clock::time_point now = Clock::now();
  if (total != total_ || done < first_done_) {
    total_ = total;
    first_done_ = done;
    started_ = now;
  }
  if (now - drawn_ < kInterval) return;
  drawn_ = now;

  const double fraction = static_cast<double>(done) / total;
  const auto filled = static_cast<size_t>(fraction * kBarColumns);
  std::string line = sdk::concat('[', std::string(filled, '#'), std::string(kBarColumns - filled, '-'), "] ",
                                 static_cast<int>(fraction * 100), "% of ", format(total));
  if (done > first_done_ && now - started_ >= kInterval) {
    const double rate = (done - first_done_) / std::chrono::duration<double>(now - started_).count();
    line += sdk::concat(", ", format(static_cast<uint64_t>(rate)), "/s, ",
                        format_duration((total - done) / rate), " left");
  }
  line += "  " + sdk::printable(label);
  // A line that wrapped could not be drawn over. The cursor goes back, so that a log line starts at the left.
  size_t end = std::min(line.size(), terminal_columns() - 1);
  while ((line[end] & 0xC0) == 0x80) --end;
  std::fputs((line.substr(0, end) + "\x1b[K\r").c_str(), stderr);
  visible_ = true;
}

}  // namespace aprhost::app
