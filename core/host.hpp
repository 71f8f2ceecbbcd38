// What the host offers to plugins and to its own libraries: a log on stderr.
#pragma once

#include "aprhost/abi/base.h"

namespace aprhost::core {

const aprh_host& host();

// Sends the SDK's messages in this program to the log. Making a Registry does so too.
void connect_log();
// Whether debug messages are shown.
void set_verbose(bool verbose);

}  // namespace aprhost::core
