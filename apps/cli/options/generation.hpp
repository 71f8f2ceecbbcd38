// The flags that shape a reply: its length, sampling and speculation.
#pragma once

#include "apps/cli/command.hpp"
#include "aprhost/aprhost.hpp"

namespace aprhost::app {

Options generation_options();

// Without --seed, the seed is random.
GenerateOptions generate_options(const Invocation& invocation);

}  // namespace aprhost::app
