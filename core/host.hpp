// What the host offers to plugins and to its own libraries: a log on stderr, and the pool of threads.
#pragma once

#include <functional>
#include <string_view>

#include "aprhost/abi/base.h"

namespace aprhost::core {

const aprh_host& host();

// Sends the SDK's messages in this program to the log. Making a Registry does so too.
void connect_log();
// From now on warnings and notices go to `receive`, one at a time, or nowhere if it is empty.
void redirect_log(std::function<void(bool is_warning, std::string_view message)> receive);
// Whether debug messages are shown.
void set_verbose(bool verbose);

}  // namespace aprhost::core
