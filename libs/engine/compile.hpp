// Chooses a backend, and compiles a graph on it for a given amount of work.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/backend.hpp"
#include "libs/engine/cache.hpp"
#include "libs/engine/cache/budget.hpp"

namespace aprhost::engine {

struct BackendChoice {
  std::string name;       // "cpu", "vulkan:1"; empty for the best one that can run the model.
  bool gpu_only = false;  // Without a name, do not fall back to the CPU.
  uint32_t thread_count = 0;
  bool reproducible = false;
  uint32_t weights = APRH_WEIGHTS_AUTO;
  bool silent = false;    // Do not log the choice.
  bool examines = false;  // The caller looks for faults, so a backend that it names need not pass the probe.
};

// APRH_WEIGHTS_* for "auto", "mapped" or "packed". Throws kBadArgument for any other name.
uint32_t parse_weights(std::string_view name);

// Logs the choice, weights that stay in their file, a context that has shrunk, and why a better backend was
// passed over. A named backend never falls back. Like the functions below, it uses only a backend that passes
// its probe.
std::unique_ptr<core::Program> compile(const core::Registry& registry, const sdk::Graph& graph,
                                       const BackendChoice& choice, const Workload& workload);

// A program with the same limits, to swap to. It only reads what never changes in `current`, which may be
// stepping meanwhile.
std::unique_ptr<core::Program> compile_like(const core::Registry& registry, const core::Program& current,
                                            std::string_view backend, bool examines = false);
// The same with a cache that suits the new device. `workload` is the one that `current` was compiled for.
std::unique_ptr<core::Program> compile_like(const core::Registry& registry, const core::Program& current,
                                            std::string_view backend, const Workload& workload);

void log_swap(std::string_view backend, const core::Program& next, const SwapReport& report);

}  // namespace aprhost::engine
