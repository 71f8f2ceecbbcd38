// Chooses a backend, and compiles a graph on it for a given amount of work.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/backend.hpp"
#include "libs/engine/cache.hpp"

namespace aprhost::engine {

struct BackendChoice {
  std::string name;       // "cpu", "vulkan:1"; empty for the best one that can run the model.
  bool gpu_only = false;  // Without a name, do not fall back to the CPU.
  uint32_t thread_count = 0;
  bool reproducible = false;
  bool silent = false;  // Do not log the choice.
};

struct Workload {
  uint32_t context_tokens;  // Of each sequence.
  uint32_t sequence_count = 1;
  uint32_t outputs_per_sequence = 1;  // Rows of logits in one step.
  uint32_t spare_outputs = 0;         // More of them, for the prompts that are scored.
  uint64_t cache_bytes = 0;           // The cache's budget. Zero for one that fits the memory that is there.
  // If the budget cannot hold one whole context, the program gets a shorter one. Otherwise that is an error.
  bool context_may_shrink = false;
};

// Logs the choice, and why a better backend was passed over. A named backend never falls back.
std::unique_ptr<core::Program> compile(const core::Registry& registry, const sdk::Graph& graph,
                                       const BackendChoice& choice, const Workload& workload);

// A program to swap to. It only reads what never changes in `current`, which may be stepping meanwhile.
std::unique_ptr<core::Program> compile_like(const core::Registry& registry, const core::Program& current,
                                            std::string_view backend);

void log_swap(std::string_view backend, const core::Program& next, const SwapReport& report);

}  // namespace aprhost::engine
