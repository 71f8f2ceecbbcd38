#include "libs/engine/compile.hpp"

#include "aprhost/sdk/log.hpp"
#include "core/format_bytes.hpp"
#include "libs/engine/candidates.hpp"

namespace aprhost::engine {
namespace {

using sdk::Status;

Sizes fit_weights_on(const core::Registry& registry, std::string_view backend, const sdk::Graph& graph,
                     const Workload& workload, const aprh_limits& limits) {
  return fit_weights(graph, workload, limits, [&](const aprh_limits& tried) {
    return core::memory_cost(registry, backend, graph, tried);
  });
}

std::unique_ptr<core::Program> compile_on(const core::Registry& registry, Candidates& candidates,
                                          const sdk::Graph& graph, const BackendChoice& choice,
                                          const Workload& workload) {
  candidates.qualify(graph, false);
  aprh_limits limits = batch_limits(workload);
  limits.thread_count = choice.thread_count;
  limits.reproducible = choice.reproducible;
  limits.weights = choice.weights;
  const Sizes sizes = choose_rows(graph, workload, [&](uint32_t max_rows) -> Sizes {
    limits.max_rows = max_rows;
    const auto [fitted, cost] = fit_weights_on(registry, candidates.name(), graph, workload, limits);
    return {fit_cache(graph, cost, workload, fitted, candidates.is_last()), cost};
  });
  if (sizes.limits.weight_room != 0) candidates.qualify(graph, true);
  return std::make_unique<core::Program>(registry, candidates.name(), graph, sizes.limits, sizes.cost);
}

void log_weights(const core::Program& program, const Workload& workload) {
  const core::MemoryCost& cost = program.cost();
  const bool is_forced = program.limits().weights == APRH_WEIGHTS_MAPPED;
  if (program.limits().weight_room == 0) {
    if (is_forced)
      sdk::warn("backend '", program.backend_id(),
                "' copies all of these weights, in spite of --weights mapped");
    return;
  }
  sdk::inform(
      workload.is_draft ? "the draft model's " : "", "weights: ", core::format_bytes(cost.mapped_bytes),
      " stay in the file and ", core::format_bytes(cost.weight_bytes), " are copied",
      is_forced ? ""
                : sdk::concat(", since only ", core::format_bytes(cost.free_bytes), " of memory is free"),
      cost.page_cache_bytes < cost.mapped_bytes ? "; the disk's speed may limit generation" : "");
}

void log_cache(const core::Program& program, const Workload& workload) {
  const uint32_t context = program.limits().max_positions;
  const std::string size =
      sdk::concat(workload.is_draft ? "the draft model's " : "",
                  "KV cache: ", core::format_bytes(cache_bytes(program)), " for a context of ", context);
  if (workload.context_may_shrink && context < workload.context_tokens && !workload.is_draft) {
    sdk::inform(size, " tokens; ", workload.context_tokens, " need a larger --cache-size");
  } else {
    // Either the user has chosen it, or it is most of what the device loses at once.
    const core::MemoryCost& cost = program.cost();
    const bool matters =
        workload.cache_bytes != 0 || (!cost.cache_is_lazy && cache_bytes(program) > cost.fixed_bytes());
    sdk::log(matters ? APRH_LOG_INFO : APRH_LOG_DEBUG, size + " tokens");
  }
}

void require_right(const core::Registry& registry, const core::Program& current, std::string_view backend,
                   bool maps_weights) {
  probe::require_right(registry,
                       {.name = std::string(backend),
                        .thread_count = current.limits().thread_count,
                        .reproducible = current.limits().reproducible != 0,
                        .maps_weights = maps_weights,
                        .is_needed = true,
                        .may_go_unchecked = true},
                       current.graph());
}

}  // namespace

uint32_t parse_weights(std::string_view name) {
  if (name == "auto") return APRH_WEIGHTS_AUTO;
  if (name == "mapped") return APRH_WEIGHTS_MAPPED;
  if (name == "packed") return APRH_WEIGHTS_PACKED;
  sdk::fail(Status::kBadArgument, "'", name, "' is not one of auto, mapped, packed");
}

std::unique_ptr<core::Program> compile(const core::Registry& registry, const sdk::Graph& graph,
                                       const BackendChoice& choice, const Workload& workload) {
  std::vector<std::string> reasons;
  Candidates candidates(registry, choice, reasons);
  for (;; candidates.next()) {
    try {
      auto program = compile_on(registry, candidates, graph, choice, workload);
      if (choice.silent) return program;
      sdk::inform("backend: ", candidates.name(), " (", program->device_description(), ")",
                  reasons.empty() ? "" : "; passed over: ", sdk::join(reasons, "; "));
      log_weights(*program, workload);
      log_cache(*program, workload);
      return program;
    } catch (const sdk::Error& error) {
      // No other device can mend a damaged or overwritten file.
      if (error.status() == Status::kCheckFailed || error.status() == Status::kIoError) throw;
      reasons.emplace_back(error.what());
      if (!candidates.is_last()) continue;
      if (!choice.gpu_only) throw;
      sdk::fail(Status::kBackendUnavailable, "no GPU can run the model (", sdk::join(reasons, "; "), ")");
    }
  }
}

std::unique_ptr<core::Program> compile_like(const core::Registry& registry, const core::Program& current,
                                            std::string_view backend, bool examines) {
  if (!examines) require_right(registry, current, backend, current.limits().weight_room != 0);
  return std::make_unique<core::Program>(
      registry, backend, current.graph(), current.limits(),
      core::memory_cost(registry, backend, current.graph(), current.limits()));
}

std::unique_ptr<core::Program> compile_like(const core::Registry& registry, const core::Program& current,
                                            std::string_view backend, const Workload& workload) {
  require_right(registry, current, backend, false);
  aprh_limits longest = current.limits();
  longest.max_positions = workload.context_tokens;
  const Sizes sizes = choose_rows(current.graph(), workload, [&](uint32_t max_rows) -> Sizes {
    longest.max_rows = max_rows;
    const auto [fitted, cost] = fit_weights_on(registry, backend, current.graph(), workload, longest);
    aprh_limits limits = refit_cache(current, cost, workload, max_rows);
    limits.weight_room = fitted.weight_room;
    return {limits, cost};
  });
  if (sizes.limits.weight_room != 0) require_right(registry, current, backend, true);
  auto program =
      std::make_unique<core::Program>(registry, backend, current.graph(), sizes.limits, sizes.cost);
  log_weights(*program, workload);
  log_cache(*program, workload);
  if (workload.cache_bytes != 0 && cache_bytes(*program) > workload.cache_bytes)
    sdk::warn("on ", backend, " the KV cache needs more than --cache-size to keep the context");
  return program;
}

void log_swap(std::string_view backend, const core::Program& next, const SwapReport& report) {
  sdk::inform("swapped to ", backend, " (", next.device_description(), "): ", report.moved_tokens,
              " tokens moved, ", report.replayed_tokens, " replayed");
}

}  // namespace aprhost::engine
