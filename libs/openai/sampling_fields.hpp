// The fields that say how tokens are picked, and where a reply ends.
#pragma once

#include "libs/openai/fields.hpp"
#include "libs/runtime/request.hpp"

namespace aprhost::openai {

// Sets `sampling`, `max_tokens`, `stops` and `ignores_eos`, as far as the fields give them. A limit below
// `least_tokens` is refused, but for -1, which lifts the limit.
void read_sampling_fields(Fields& fields, runtime::Request& request, int64_t least_tokens);

}  // namespace aprhost::openai
