// What the commands that compute share: the backend's flags, and the way from a model to a program.
#pragma once

#include <memory>

#include "apps/cli/command.hpp"
#include "apps/cli/options/model_argument.hpp"
#include "libs/runtime/runner.hpp"

namespace aprhost::app {

Options compute_options();
// Of the commands that answer requests.
Options cache_options();

// Both check the flags, so call one before any slow work. The second borrows the invocation.
engine::BackendChoice backend_choice(const Invocation& invocation);
// For a command that looks for faults, and so runs a named backend that fails its probe.
engine::BackendChoice examined_backend(const Invocation& invocation);
runtime::RunOptions run_options(const Invocation& invocation);

// From --manifest, --quantize and --context.
runtime::ModelOptions assembly_options(const Invocation& invocation);
// The first operand. It borrows the invocation.
runtime::Model load_model(const Invocation& invocation, Need need = Need::kRunnable);
// The same, for a command that needs no tokenizer.
runtime::Model load_weights(const Invocation& invocation);

}  // namespace aprhost::app
