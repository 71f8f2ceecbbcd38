// A backend earns its use: its first calls are made in a helper process, and its results are compared with
// those of `reference`. The verdicts are remembered. docs/backends.md describes it. [thread-safe]
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/backend.hpp"

namespace aprhost::probe {

// A backend has failed its probe. The status is kBackendUnavailable.
class Failure : public sdk::Error {
 public:
  explicit Failure(const std::string& message) : Error(sdk::Status::kBackendUnavailable, message) {}
};

// Throws kBadArgument if APRHOST_PROBE or APRHOST_PROBE_SECONDS is wrong, as the other functions do.
void check_settings();

// As core::list_devices, once a helper has survived it. `is_needed` is as in Entrant.
std::vector<sdk::Device> list_devices(const core::Registry& registry, const core::PluginManifest& plugin,
                                      bool is_needed = false);

struct Entrant {
  std::string name;                   // An id, or "id:device".
  std::optional<sdk::Device> device;  // As it was listed, if it has been.
  uint32_t thread_count = 0;
  bool reproducible = false;
  bool maps_weights = false;
  bool is_needed = false;  // No other can stand in, so a crash or a hang that is remembered is tried again.
  bool may_go_unchecked = false;  // If it refuses the probe's models.
};

// Throws Failure if it computes the model's kinds of blocks wrongly, crashes or hangs, and
// kBackendUnavailable if it cannot be tried now, or refuses to be.
void require_right(const core::Registry& registry, const Entrant& entrant, const sdk::Graph& model);

// Throws kBackendUnavailable unless it is faster than `cpu` with weights like the model's.
void require_faster_than_cpu(const core::Registry& registry, const Entrant& entrant, const sdk::Graph& model);

}  // namespace aprhost::probe
