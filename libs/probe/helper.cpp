// The helper's three standard streams are one socket. It reads its task from that, and writes lines that
// start with kMark. Any other line is a plugin's or a driver's.
#include "libs/probe/helper.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <iostream>
#include <thread>
#include <utility>

#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/text.hpp"
#include "core/plugin_folders.hpp"

namespace aprhost::probe {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// A program of another version refuses it as an unknown option.
constexpr const char* kHelperOption = "--probe-for-" APRHOST_VERSION;
constexpr std::string_view kMark = "\x1e";
constexpr char kDoing = '.';  // In place of a verdict's kind.
constexpr size_t kLongestLine = 4096;
constexpr auto kStartLimit = 60s;  // Until it calls a plugin.
constexpr int kPollMilliseconds = 50;
// A longer turn of the loop means that the host did not run: its container was paused or throttled, say. Then
// the helper is unlikely to have run either.
constexpr Clock::duration kLongestTurn = 2ms * kPollMilliseconds;

bool is_own_helper = false;

[[noreturn]] void be_helper() {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);     // If the host has died already, the first report raises SIGPIPE.
  ::prctl(PR_SET_NAME, "aprhost-probe");  // Else `top` shows "exe".
  constexpr rlimit kNoCore = {};
  ::setrlimit(RLIMIT_CORE, &kNoCore);
  const int socket = ::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);  // A plugin may redirect the streams.
  const auto report = [&](std::string_view text) {
    const std::string line = sdk::concat('\n', kMark, sdk::printable(text).substr(0, kLongestLine / 2), '\n');
    if (::write(socket, line.data(), line.size()) < 0) ::_exit(1);
  };
  const auto [task, folders] = decode(std::string(std::istreambuf_iterator<char>(std::cin), {}));
  const core::Registry registry({.usual = folders});
  report(perform(registry, task, [&](std::string_view doing) { report(sdk::concat(kDoing, doing)); }).text());
  ::_exit(0);
}

class Helper {
 public:
  Helper() {
    int ends[2];
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return;
    socket_ = ends[0];
    spawn(ends[1]);
    ::close(ends[1]);
  }
  Helper(const Helper&) = delete;
  Helper& operator=(const Helper&) = delete;

  // One that is stuck in a driver may not even die.
  ~Helper() {
    if (!has_ended()) ::kill(-pid_, SIGKILL);
    for (const auto start = Clock::now(); !has_ended() && Clock::now() - start < 5s;)
      std::this_thread::sleep_for(1ms);
    ::close(socket_);
  }

  std::optional<Verdict> run(const Task& task, std::string_view request, std::chrono::seconds limit) {
    const auto start = Clock::now();
    auto turned_at = start;
    bool has_explained = false;
    for (bool has_gone = false; !verdict_ && !has_gone;) {
      pollfd events = {socket_, static_cast<short>(request.empty() ? POLLIN : POLLIN | POLLOUT)};
      // A child of the helper or a fork of the host may hold the socket open, so its end proves nothing.
      has_gone = has_ended();
      if (!has_gone) ::poll(&events, is_closed_ ? 0 : 1, is_closed_ ? 1 : kPollMilliseconds);
      const auto now = Clock::now();
      silence_ += std::min(now - std::exchange(turned_at, now), kLongestTurn);
      send(request);
      while (receive() && has_gone) continue;
      if (verdict_ || has_gone) break;
      if (silence_ > limit && !doing_.empty())
        return Verdict{Verdict::Kind::kBroke, sdk::concat("it hung for ", limit.count(), " s while ", doing_,
                                                          "; APRHOST_PROBE_SECONDS gives it longer")};
      if (silence_ > kStartLimit && doing_.empty()) return std::nullopt;
      if (now - start > 10s && !std::exchange(has_explained, true))
        sdk::inform("waiting for the probe of backend '", task.backend, "'");
    }
    if (verdict_ || doing_.empty()) return verdict_;
    return ending(task);
  }

 private:
  void spawn(int stream) {
    std::string path = is_own_helper ? "/proc/self/exe" : core::own_prefix() + "/bin/aprhost";
    posix_spawn_file_actions_t actions;
    ::posix_spawn_file_actions_init(&actions);
    for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
      ::posix_spawn_file_actions_adddup2(&actions, stream, standard);
    ::posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    // In a group of its own, a terminal's Ctrl-C does not pass for a crash.
    posix_spawnattr_t attributes;
    ::posix_spawnattr_init(&attributes);
    ::posix_spawnattr_setflags(&attributes,
                               POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
    sigset_t signals;
    ::sigemptyset(&signals);
    ::posix_spawnattr_setsigmask(&attributes, &signals);
    ::sigaddset(&signals, SIGPIPE);
    ::sigaddset(&signals, SIGCHLD);
    ::posix_spawnattr_setsigdefault(&attributes, &signals);
    const char* arguments[] = {"aprhost", kHelperOption, nullptr};
    const int error =
        ::posix_spawn(&pid_, path.c_str(), &actions, &attributes, const_cast<char**>(arguments), environ);
    if (error != 0) {
      sdk::debug("probe: cannot start ", path, ": ", std::generic_category().message(error));
      pid_ = 0;
    }
    ::posix_spawnattr_destroy(&attributes);
    ::posix_spawn_file_actions_destroy(&actions);
  }

  // If another has reaped it, its status is lost.
  bool has_ended() {
    int status = 0;
    if (const pid_t ended = pid_ != 0 ? ::waitpid(pid_, &status, WNOHANG) : 0; ended != 0) {
      if (ended > 0) status_ = status;
      pid_ = 0;
    }
    return pid_ == 0;
  }

  void send(std::string_view& rest) const {
    if (rest.empty()) return;
    rest.remove_prefix(
        std::max<ssize_t>(::send(socket_, rest.data(), rest.size(), MSG_DONTWAIT | MSG_NOSIGNAL), 0));
    if (rest.empty()) ::shutdown(socket_, SHUT_WR);
  }

  // Returns whether there was anything.
  bool receive() {
    char bytes[1 << 14];
    const ssize_t count = ::recv(socket_, bytes, sizeof bytes, MSG_DONTWAIT);
    is_closed_ |= count == 0;
    for (const char byte : std::span(bytes, std::max<ssize_t>(count, 0))) {
      if (byte == '\n') {
        take(std::exchange(line_, {}));
      } else if (line_.size() < kLongestLine) {
        line_ += byte;
      }
    }
    return count > 0;
  }

  void take(const std::string& line) {
    if (line.size() <= kMark.size() || !line.starts_with(kMark)) {
      if (!line.empty()) last_words_ = sdk::printable(line.substr(0, 200));
    } else if (line[kMark.size()] == kDoing) {
      doing_ = line.substr(kMark.size() + 1);
      last_words_.clear();
      silence_ = {};
    } else {
      verdict_ = Verdict::from_text(line.substr(kMark.size()));
    }
  }

  Verdict ending(const Task& task) const {
    const int signal = status_ && WIFSIGNALED(*status_) ? WTERMSIG(*status_) : 0;
    // These come from outside, such as from the kernel when memory runs out.
    if (signal == SIGKILL || signal == SIGTERM || signal == SIGINT || signal == SIGHUP)
      return {Verdict::Kind::kUnavailable,
              sdk::concat("the probe of backend '", task.backend, "' was killed")};
    std::vector<std::string> signs;
    if (status_)
      signs.push_back(signal != 0 ? ::strsignal(signal) : sdk::concat("exit status ", WEXITSTATUS(*status_)));
    if (!last_words_.empty()) signs.push_back(last_words_);
    return {Verdict::Kind::kBroke,
            sdk::concat("it crashed while ", doing_, signs.empty() ? "" : ": ", sdk::join(signs, ": "))};
  }

  pid_t pid_ = 0;  // Zero unless it runs.
  int socket_ = -1;
  bool is_closed_ = false;
  std::optional<int> status_;
  std::string line_;           // So far.
  std::string doing_;          // Empty until it has begun its task.
  std::string last_words_;     // Of the plugin, in its present call.
  Clock::duration silence_{};  // Since its last report.
  std::optional<Verdict> verdict_;
};

}  // namespace

void act_as_helper(std::span<char*> arguments) {
  if (arguments.size() == 2 && std::string_view(arguments[1]) == kHelperOption) be_helper();
  is_own_helper = true;
}

std::optional<Verdict> perform_in_helper(const Task& task, const std::vector<std::string>& plugin_folders,
                                         std::chrono::seconds limit) {
  return Helper().run(task, encode(task, plugin_folders), limit);
}

}  // namespace aprhost::probe
