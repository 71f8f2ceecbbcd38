// A server must outlive whatever reads its log.
#pragma once

namespace aprhost::server {

// From now on a closed pipe does not end the process, and lines that a full stderr cannot take are dropped
// and counted.
void unblock_log();

}  // namespace aprhost::server
