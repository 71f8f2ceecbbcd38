// Carries a sequence's cache from one program to another of the same graph and limits.
#pragma once

#include <span>

#include "core/backend.hpp"

namespace aprhost::engine {

enum class Transfer {
  kMove,    // Copy the cache; replay the tokens only if a backend cannot do that.
  kReplay,  // Compute the cache again.
};

struct SwapReport {
  size_t moved_tokens = 0;
  size_t replayed_tokens = 0;
};

// `tokens` are those in the cache. Adds to `report`. `from` is left as it was, also on failure.
void transfer_cache(core::Program& from, core::Program& to, std::span<const int32_t> tokens,
                    std::span<const uint32_t> pages, Transfer transfer, SwapReport& report);

}  // namespace aprhost::engine
