// The runtime's errors, with the statuses, codes and words that OpenAI's clients know.
#pragma once

#include <exception>
#include <string>

#include "apps/server/http/refusal.hpp"
#include "libs/runtime/events.hpp"

namespace aprhost::server {

// For what was thrown before the request reached the engine. `prompt_field` is the one that holds the prompt.
Refusal refusal_of(const std::exception& error, const std::string& prompt_field);
Refusal refusal_of(const runtime::Failure& failure);

}  // namespace aprhost::server
