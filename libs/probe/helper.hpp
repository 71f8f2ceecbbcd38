// The helper process: the program `aprhost`, started anew. Never a fork, which a host's threads and drivers
// would not survive.
#pragma once

#include <chrono>
#include <optional>
#include <span>

#include "libs/probe/task.hpp"

namespace aprhost::probe {

// The program calls this first. If it was started as a helper, it does its task and exits. Otherwise it
// becomes its own helper; a library uses the program that was installed or built with it.
void act_as_helper(std::span<char*> arguments);

// Nothing if no helper starts. One that spends more than `limit` in a call of a plugin is killed. The host
// may ignore SIGCHLD, or reap children that are not its own. [thread-safe]
std::optional<Verdict> perform_in_helper(const Task& task, const std::vector<std::string>& plugin_folders,
                                         std::chrono::seconds limit);

}  // namespace aprhost::probe
