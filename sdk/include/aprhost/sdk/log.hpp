// Libraries and plugins never print: they log through the host.
#pragma once

#include "aprhost/abi/base.h"
#include "aprhost/sdk/error.hpp"

namespace aprhost::sdk {

// Each plugin has its own copy of this setting. Until it is made, messages are dropped.
void set_log(const aprh_log_api* log);
void log(uint32_t level, std::string_view message);

// Shown with -v.
template <class... Parts>
void debug(const Parts&... parts) {
  log(APRH_LOG_DEBUG, concat(parts...));
}
template <class... Parts>
void inform(const Parts&... parts) {
  log(APRH_LOG_INFO, concat(parts...));
}
template <class... Parts>
void warn(const Parts&... parts) {
  log(APRH_LOG_WARNING, concat(parts...));
}

}  // namespace aprhost::sdk
