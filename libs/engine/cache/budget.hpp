// How much memory the cache gets, and how that is divided into pages, window pages and state slots.
#pragma once

#include <functional>

#include "core/backend.hpp"
#include "core/memory_cost.hpp"

namespace aprhost::engine {

// The default budget takes more than half of the free memory only to hold a context this long.
constexpr uint32_t kUsualContextTokens = 8192;

struct Workload {
  uint32_t context_tokens;  // Of each sequence.
  uint32_t sequence_count = 1;
  uint32_t outputs_per_sequence = 1;  // Rows of logits in one step.
  uint32_t spare_outputs = 0;         // More of them, for the prompts that are scored.
  uint64_t cache_bytes = 0;           // The cache's budget. Zero for one that fits the memory that is there.
  // If the budget cannot hold one whole context, the program gets a shorter one. Otherwise that is an error.
  bool context_may_shrink = false;
  bool is_draft =
      false;  // It leaves most of the budget to the model that it drafts for, and may always shrink.
  bool fills_every_context = false;  // At once, so no sequence may have to wait for room. It needs no budget.
};

// All but the numbers of places, the threads and reproducibility.
aprh_limits batch_limits(const Workload& workload);

// Adds the numbers of places to `limits`: as many as the budget holds, but no more than the sequences can
// fill. Any one sequence can then reach `max_positions`, which may have shrunk. Throws, with the sizes, if
// the budget cannot hold the context or the memory cannot hold the budget. If it is not the
// `last_device` to be tried, the default budget must hold a usual context, since the next device may.
aprh_limits fit_cache(const sdk::Graph& graph, const core::MemoryCost& cost, const Workload& workload,
                      aprh_limits limits, bool last_device = true);

// The least `cache_bytes` that holds the workload's context.
uint64_t least_cache_bytes(const sdk::Graph& graph, const core::MemoryCost& cost, const Workload& workload);

// The same for the program that takes over from `current`. Replies are under way, so it keeps the context if
// the memory holds it, even if its pages are larger and pass the budget.
// Zero `max_rows` keeps those of `current`.
aprh_limits refit_cache(const core::Program& current, const core::MemoryCost& cost, const Workload& workload,
                        uint32_t max_rows = 0);

// Limits with their places, and the cost from which they follow.
struct Sizes {
  aprh_limits limits;
  core::MemoryCost cost;
};

// Gives `limits` the room for the weights, if they are to be mapped or if their copies would not leave enough
// for the steps and the least cache that the workload needs. Their page cache is then set aside in the cost.
Sizes fit_weights(const sdk::Graph& graph, const Workload& workload, aprh_limits limits,
                  const std::function<core::MemoryCost(const aprh_limits&)>& cost_of);

// What `sizes_for` gives for the rows of batch_limits, or for more if the backend prefers them and they take
// little of the memory that the context leaves. Throws only what it throws for the former.
Sizes choose_rows(const sdk::Graph& graph, const Workload& workload,
                  const std::function<Sizes(uint32_t max_rows)>& sizes_for);

// What the program's cache takes when it is full.
inline uint64_t cache_bytes(const core::Program& program) {
  return program.cost().cache_bytes(program.limits());
}

}  // namespace aprhost::engine
