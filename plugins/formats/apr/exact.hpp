// The entry `aprhost.container`: all of a container that APR's own keys do not give back.
#pragma once

#include <optional>

#include "aprhost/sdk/container.hpp"

namespace aprhost::formats::apr {

constexpr const char* kExactKey = "aprhost.container";

// `native` is what a reader makes of the file's own keys. Empty if that is the container already.
std::optional<sdk::Value> make_exact_entry(const sdk::Container& container, const sdk::Container& native);

// Turns `native` into the container that was written. Returns false if there is no entry that applies.
bool apply_exact_entry(sdk::Container& native);

}  // namespace aprhost::formats::apr
