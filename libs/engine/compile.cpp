#include "libs/engine/compile.hpp"

#include <algorithm>

#include "aprhost/sdk/log.hpp"
#include "libs/engine/drafter.hpp"

namespace aprhost::engine {
namespace {

using sdk::Status;

// Enough rows to reuse each weight many times, and few enough for a step's values to stay in the cache.
constexpr uint64_t kChunkRows = 512;

aprh_limits limits_for(const sdk::Graph& graph, const BackendChoice& choice, const Workload& workload) {
  const uint32_t sequences = workload.sequence_count;
  const uint32_t outputs = sequences * workload.outputs_per_sequence;
  const uint32_t rows = std::min(kChunkRows, uint64_t{workload.context_tokens} * sequences);
  aprh_limits limits{.max_rows = std::max(rows, outputs + workload.spare_outputs),
                     .max_outputs = outputs + workload.spare_outputs,
                     .max_sequences = sequences,
                     .max_positions = workload.context_tokens,
                     .thread_count = choice.thread_count,
                     .reproducible = choice.reproducible};
  size_cache(graph, outputs > sequences ? std::min(outputs - 1, kMaxDraftTokens) : 0, limits);
  return limits;
}

// The devices to try, in order. Adds to `reasons` why others are left out.
std::vector<std::string> candidates(const core::Registry& registry, const BackendChoice& choice,
                                    std::vector<std::string>& reasons) {
  if (!choice.name.empty()) return {choice.name};
  std::vector<const core::PluginManifest*> plugins = registry.of_kind("backend");
  std::ranges::stable_sort(plugins, std::greater(), &core::PluginManifest::priority);
  std::vector<std::string> names;
  for (const core::PluginManifest* plugin : plugins) {
    if (!plugin->priority) continue;
    try {
      for (const sdk::Device& device : core::list_devices(*plugin)) {
        const std::string name = device.name.empty() ? plugin->id : sdk::concat(plugin->id, ':', device.name);
        if (device.kind == APRH_DEVICE_SOFTWARE) {
          reasons.push_back(sdk::concat(name, " is a software device"));
        } else if (device.kind == APRH_DEVICE_GPU || !choice.gpu_only) {
          names.push_back(name);
        }
      }
    } catch (const sdk::Error& error) {
      reasons.push_back(sdk::concat(plugin->id, ": ", error.what()));
    }
  }
  if (names.empty()) {
    reasons.push_back(registry.describe_installed("backend"));
    sdk::fail(choice.gpu_only ? Status::kBackendUnavailable : Status::kCannotLoad, "there is no ",
              choice.gpu_only ? "GPU" : "default backend", " (", sdk::join(reasons, "; "), ")");
  }
  return names;
}

}  // namespace

std::unique_ptr<core::Program> compile(const core::Registry& registry, const sdk::Graph& graph,
                                       const BackendChoice& choice, const Workload& workload) {
  std::vector<std::string> reasons;
  const std::vector<std::string> names = candidates(registry, choice, reasons);
  for (auto name = names.begin();; ++name) {
    try {
      auto program =
          std::make_unique<core::Program>(registry, *name, graph, limits_for(graph, choice, workload));
      if (choice.silent) return program;
      sdk::inform("backend: ", *name, " (", program->device_description(), ")",
                  reasons.empty() ? "" : "; passed over: ", sdk::join(reasons, "; "));
      return program;
    } catch (const sdk::Error& error) {
      // No other device can mend a damaged or overwritten file.
      if (error.status() == Status::kCheckFailed || error.status() == Status::kIoError) throw;
      reasons.emplace_back(error.what());
      if (name + 1 != names.end()) continue;
      if (!choice.gpu_only) throw;
      sdk::fail(Status::kBackendUnavailable, "no GPU can run the model (", sdk::join(reasons, "; "), ")");
    }
  }
}

std::unique_ptr<core::Program> compile_like(const core::Registry& registry, const core::Program& current,
                                            std::string_view backend) {
  return std::make_unique<core::Program>(registry, backend, current.graph(), current.limits());
}

void log_swap(std::string_view backend, const core::Program& next, const SwapReport& report) {
  sdk::inform("swapped to ", backend, " (", next.device_description(), "): ", report.moved_tokens,
              " tokens moved, ", report.replayed_tokens, " replayed");
}

}  // namespace aprhost::engine
