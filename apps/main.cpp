#include <cstdio>
#include <filesystem>

#include "apps/command_line.hpp"
#include "apps/help.hpp"
#include "apps/io.hpp"
#include "aprhost/sdk/text.hpp"
#include "core/host.hpp"

namespace aprhost::app {
namespace {

sdk::Status run(std::vector<std::string> arguments) {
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
  try {
    return static_cast<int>(aprhost::app::run({argv + 1, argv + argc}));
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
