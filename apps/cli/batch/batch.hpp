// `run --batch-jsonl`: many requests at once, with their answers in the order of the input.
#pragma once

#include "apps/cli/command.hpp"
#include "apps/cli/options/swaps.hpp"
#include "libs/runtime/runner.hpp"

namespace aprhost::app {

// --batch-jsonl and --parallel.
Options batch_options();

// How many replies to generate at once, if there are that many.
uint32_t read_parallel(const Invocation& invocation);

// Checks every line before it answers the first. If some get no sound reply, it throws after the last.
void answer_batch(const Invocation& invocation, const runtime::Model& model, runtime::Request flags,
                  runtime::RunOptions options, SwapPlan swaps);

}  // namespace aprhost::app
