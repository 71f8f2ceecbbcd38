#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "apps/cli/command_line.hpp"
#include "apps/cli/help.hpp"
#include "apps/cli/io.hpp"
#include "apps/cli/signals.hpp"
#include "aprhost/sdk/text.hpp"
#include "core/host.hpp"
#include "libs/probe/helper.hpp"

namespace aprhost::app {
namespace {

void prepare_process() {
  // Else the next file that is opened would be taken for the closed stream. Writing to these still fails.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);
  }
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size then fails the write, as a full disk does.
  // Else each thread's heap takes 64 MiB of an address space that the model has been fitted to.
  if (rlimit space; ::getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur != RLIM_INFINITY)
    ::mallopt(M_ARENA_MAX, 1);
  // Nothing else keeps hwloc from loading its plugins, which bring in OpenCL, X11 and libxml2.
  ::setenv("HWLOC_PLUGINS_PATH", "", 0);
  ::setenv("HWLOC_HIDE_ERRORS", "2",
           0);  // A topology that it cannot read, as without /sys, is no error here.
  // The first process of a container gets only the signals that it handles.
  if (::getpid() == 1) static const SignalHandler handler({SIGINT, SIGTERM, SIGHUP}, end_by_signal);
}

sdk::Status run_command_line(std::vector<std::string> arguments) {
  const CommandLine line = CommandLine::parse(std::move(arguments));
  core::connect_log();
  core::set_verbose(line.invocation.has("verbose"));
  if (line.invocation.has("version")) {
    print("aprhost " APRHOST_VERSION "\n");
  } else if (!line.command) {
    print_help();
  } else if (line.invocation.has("help")) {
    print_help(*line.command);
  } else {
    return line.command->run(line.invocation);
  }
  return sdk::Status::kOk;
}

int report(sdk::Status status, std::string_view message) {
  std::fprintf(stderr, "error: %s\n", sdk::printable(message, "\n").c_str());
  return static_cast<int>(status);
}

}  // namespace
}  // namespace aprhost::app

int main(int argc, char** argv) {
  using aprhost::app::report;
  using aprhost::sdk::Status;
  aprhost::app::prepare_process();
  try {
    aprhost::probe::act_as_helper({argv, argv + argc});
    return static_cast<int>(aprhost::app::run_command_line({argv + 1, argv + argc}));
  } catch (const aprhost::sdk::Error& error) {
    return report(error.status(), error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    return report(Status::kIoError, error.what());
  } catch (const std::bad_alloc&) {
    return report(Status::kFailed, "out of memory");
  } catch (const std::exception& error) {
    return report(Status::kFailed, error.what());
  }
}
