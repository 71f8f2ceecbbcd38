// What the commands that compute share: the backend's flags, and the way from a model to a program.
#pragma once

#include <memory>

#include "apps/cli/command.hpp"
#include "libs/api/parts.hpp"

namespace aprhost::app {

Options compute_options();

// Both check the flags, so call one before any slow work.
LoadOptions load_options(const Invocation& invocation);
engine::BackendChoice backend_choice(const Invocation& invocation);

// The first operand. It borrows the invocation, and is compiled when it first generates.
Model load_model(const Invocation& invocation);

// The longest sequence that the model and --context allow.
uint32_t context_limit(const Invocation& invocation, const model::Settings& settings);

// Throws kInferenceFailed if the workload passes the context limit.
std::unique_ptr<core::Program> compile(const Invocation& invocation, const model::Network& network,
                                       const engine::BackendChoice& choice, const engine::Workload& workload);

}  // namespace aprhost::app
