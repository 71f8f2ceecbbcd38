#include "aprhost/sdk/log.hpp"

#include <atomic>

#include "aprhost/sdk/boundary.hpp"

namespace aprhost::sdk {
namespace {

std::atomic<const aprh_log_api*> host_log;

}  // namespace

void set_log(const aprh_log_api* log) { host_log = log; }

void log(uint32_t level, std::string_view message) {
  if (const aprh_log_api* api = host_log) api->write(level, to_abi(message));
}

}  // namespace aprhost::sdk
