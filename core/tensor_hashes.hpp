// Reading the entry `aprhost.hashes`, which holds a hash of each tensor's bytes.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "aprhost/sdk/container.hpp"

namespace aprhost::core {

constexpr std::string_view kHashesKey = "aprhost.hashes";

// The tensors' indexes in the entry's order, which is by name, since formats order tensors as they like.
std::vector<size_t> order_by_name(std::span<const sdk::Tensor> tensors);

// For each tensor; empty if the container has no hashes that apply. Throws kCheckFailed for a damaged entry.
std::optional<std::vector<std::string>> stored_hashes(const sdk::Container& container);

}  // namespace aprhost::core
