// The flags that shape a reply: its length, sampling and speculation.
#pragma once

#include "apps/cli/command.hpp"
#include "libs/openai/fields.hpp"
#include "libs/runtime/request.hpp"

namespace aprhost::app {

Options generation_options();
// --logprobs, for a command that can print JSON.
Options logprob_options();

// A request without input. Sampling flags that are left out stay unset.
runtime::Request request_from_flags(const Invocation& invocation, runtime::SamplingDefaults defaults);

// Reads the fields of a --messages file. A flag outranks a field that means the same. `flags` is what
// request_from_flags gave. Each flag that replaces another value is logged, if `file_name` is given.
runtime::Request request_from_file(const Invocation& invocation, const runtime::Request& flags,
                                   openai::Fields& fields, std::string_view file_name = {});

}  // namespace aprhost::app
