#include "core/host.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <mutex>
#include <optional>

#include "aprhost/sdk/boundary.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/plugin.hpp"
#include "aprhost/sdk/text.hpp"
#include "core/thread_pool.hpp"

namespace aprhost::core {
namespace {

// Never destroyed, because a plugin's threads may log while the process exits.
spdlog::logger& logger() {
  static spdlog::logger* const instance = [] {
    auto* made = new spdlog::logger("aprhost", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made->set_pattern("%v");
    return made;
  }();
  return *instance;
}

struct Redirection {
  std::mutex mutex;
  std::optional<std::function<void(bool, std::string_view)>> receive;
};

Redirection& redirection() {
  static Redirection* const instance = new Redirection;
  return *instance;
}

void write(uint32_t level, aprh_str message) {
  if (const std::lock_guard lock(redirection().mutex); redirection().receive) {
    const auto& receive = *redirection().receive;
    const bool is_shown = level != APRH_LOG_DEBUG || logger().should_log(spdlog::level::debug);
    if (receive && is_shown) receive(level == APRH_LOG_WARNING, sdk::view(message));
    return;
  }
  const std::string line =
      (level == APRH_LOG_WARNING ? "warning: " : "") + sdk::printable(sdk::view(message), "\n");
  logger().log(level == APRH_LOG_DEBUG ? spdlog::level::debug : spdlog::level::info,
               spdlog::string_view_t(line));
}

constexpr aprh_log_api kLog = {sizeof(aprh_log_api), 0, write};

const void* query(aprh_str id) {
  return sdk::find_table(sdk::view(id), APRH_LOG_ID, &kLog, APRH_THREADS_ID, &thread_pool());
}

constexpr aprh_host kHost = {sizeof(aprh_host), APRH_ABI_VERSION, query};

}  // namespace

const aprh_host& host() { return kHost; }

void connect_log() { sdk::set_log(&kLog); }

void redirect_log(std::function<void(bool is_warning, std::string_view message)> receive) {
  const std::lock_guard lock(redirection().mutex);
  redirection().receive = std::move(receive);
}

void set_verbose(bool verbose) { logger().set_level(verbose ? spdlog::level::debug : spdlog::level::info); }

}  // namespace aprhost::core
