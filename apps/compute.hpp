// What the commands that compute share: the backend's flags, and the way from a model to a program.
#pragma once

#include <memory>

#include "apps/command.hpp"
#include "libs/engine/compile.hpp"
#include "libs/model/network.hpp"

namespace aprhost::app {

Options compute_options();

// Checks the flags, so call it before any slow work.
engine::BackendChoice backend_choice(const Invocation& invocation);

// The longest sequence that the model and --context allow.
uint32_t context_limit(const Invocation& invocation, const model::Settings& settings);

// Throws kInferenceFailed if the workload passes the context limit.
std::unique_ptr<core::Program> compile(const Invocation& invocation, const model::Network& network,
                                       const engine::BackendChoice& choice, const engine::Workload& workload);

}  // namespace aprhost::app
