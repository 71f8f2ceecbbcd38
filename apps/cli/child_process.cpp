#include "apps/cli/child_process.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <memory>

#include "apps/cli/signals.hpp"
#include "aprhost/sdk/error.hpp"

namespace aprhost::app {
namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

void require(bool succeeded) {
  if (!succeeded) sdk::fail(sdk::Status::kIoError, "cannot run a child process: ", std::strerror(errno));
}

std::string end_of(const File& file, off_t most_bytes) {
  const off_t size = ::lseek(::fileno(file.get()), 0, SEEK_END);
  std::string text(std::clamp<off_t>(size, 0, most_bytes), '\0');
  require(::pread(::fileno(file.get()), text.data(), text.size(), size - text.size()) == std::ssize(text));
  return text;
}

// An exception must not unwind into the copy of the parent's stack.
[[noreturn]] void be_child(const std::function<std::string()>& body, const File& result) noexcept {
  const std::string text = body();
  std::fwrite(text.data(), 1, text.size(), result.get());
  ::_exit(std::fflush(result.get()) == 0 ? 0 : 1);
}

}  // namespace

ChildOutcome run_in_child(const std::function<std::string()>& body, unsigned timeout_seconds) {
  const File result(std::tmpfile(), std::fclose);
  const File output(std::tmpfile(), std::fclose);
  require(result && output);
  const pid_t child = ::fork();
  require(child >= 0);
  if (child == 0) {
    forget_clean_stop();
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::alarm(timeout_seconds);
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) ::dup2(::fileno(output.get()), stream);
    be_child(body, result);
  }
  int status = 0;
  // If this process ends, the kernel kills the child.
  for (stop_if_signalled(); ::waitpid(child, &status, 0) < 0; stop_if_signalled()) require(errno == EINTR);
  stop_if_signalled();

  ChildOutcome outcome{.output = end_of(output, 2000)};
  if (WIFSIGNALED(status)) {
    outcome.ending = WTERMSIG(status) == SIGALRM ? sdk::concat("it did not finish in ", timeout_seconds, " s")
                                                 : sdk::concat("it died: ", ::strsignal(WTERMSIG(status)));
  } else if (std::string text = end_of(result, 1 << 30); WEXITSTATUS(status) == 0 && !text.empty()) {
    outcome.result = std::move(text);
  } else {
    outcome.ending = sdk::concat("it ended the process with status ", WEXITSTATUS(status));
  }
  return outcome;
}

}  // namespace aprhost::app
