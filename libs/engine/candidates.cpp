#include "libs/engine/candidates.hpp"

#include <algorithm>

namespace aprhost::engine {
namespace {

bool has_flag(const probe::Entrant& entrant, uint32_t flag) {
  return entrant.device && (entrant.device->flags & flag) != 0;
}

// Among neighbours of one kind, the flags outweigh the plugins' priorities.
void rank(std::vector<probe::Entrant>& entrants) {
  for (auto first = entrants.begin(); first != entrants.end();) {
    const auto end = std::find_if(first, entrants.end(), [&](const probe::Entrant& other) {
      return other.device->kind != first->device->kind;
    });
    std::ranges::stable_sort(first, end, {}, [](const probe::Entrant& entrant) {
      return std::pair(has_flag(entrant, APRH_DEVICE_INTEGRATED),
                       has_flag(entrant, APRH_DEVICE_SECOND_CHOICE));
    });
    first = end;
  }
}

}  // namespace

Candidates::Candidates(const core::Registry& registry, const BackendChoice& choice,
                       std::vector<std::string>& reasons)
    : registry_(registry), choice_(choice) {
  probe::check_settings();
  if (!choice.name.empty()) {
    add(choice.name, std::nullopt);
  } else {
    std::vector<const core::PluginManifest*> plugins = registry.of_kind("backend");
    std::ranges::stable_sort(plugins, std::greater(), &core::PluginManifest::priority);
    for (const core::PluginManifest* plugin : plugins) {
      if (plugin->priority) add_devices(*plugin, reasons);
    }
    rank(entrants_);
  }
  if (entrants_.empty()) {
    reasons.push_back(registry.describe_installed("backend"));
    sdk::fail(choice.gpu_only ? sdk::Status::kBackendUnavailable : sdk::Status::kCannotLoad, "there is no ",
              choice.gpu_only ? "GPU" : "default backend", " (", sdk::join(reasons, "; "), ")");
  }
  entrants_.back().is_needed = true;
}

void Candidates::add(std::string name, std::optional<sdk::Device> device) {
  const bool may_go_unchecked = !choice_.name.empty() || name == "cpu";
  entrants_.push_back({.name = std::move(name),
                       .device = std::move(device),
                       .thread_count = choice_.thread_count,
                       .reproducible = choice_.reproducible,
                       .may_go_unchecked = may_go_unchecked});
}

void Candidates::add_devices(const core::PluginManifest& plugin, std::vector<std::string>& reasons) {
  try {
    for (const sdk::Device& device : probe::list_devices(registry_, plugin, plugin.id == "cpu")) {
      const std::string name = device.name.empty() ? plugin.id : sdk::concat(plugin.id, ':', device.name);
      if (device.kind == APRH_DEVICE_SOFTWARE) {
        reasons.push_back(sdk::concat(name, " is a software device"));
      } else if (device.kind == APRH_DEVICE_GPU || !choice_.gpu_only) {
        add(name, device);
      }
    }
  } catch (const probe::Failure& failure) {
    reasons.emplace_back(failure.what());
  } catch (const sdk::Error& error) {
    reasons.push_back(sdk::concat(plugin.id, ": ", error.what()));
  }
}

void Candidates::qualify(const sdk::Graph& model, bool maps_weights) {
  const bool is_named = !choice_.name.empty();
  if (is_named && choice_.examines) return;
  entrants_[index_].maps_weights = maps_weights;
  try {
    probe::require_right(registry_, entrants_[index_], model);
  } catch (const probe::Failure&) {
    const bool has_reference =
        std::ranges::count(registry_.plugins(), "reference", &core::PluginManifest::id) != 0;
    if (is_last() && !is_named && !choice_.gpu_only && has_reference) add("reference", std::nullopt);
    throw;
  }
  if (has_flag(entrants_[index_], APRH_DEVICE_INTEGRATED) && has_right_cpu_left(model))
    probe::require_faster_than_cpu(registry_, entrants_[index_], model);
}

bool Candidates::has_right_cpu_left(const sdk::Graph& model) const {
  const auto cpu =
      std::ranges::find(entrants_.begin() + index_ + 1, entrants_.end(), "cpu", &probe::Entrant::name);
  if (cpu == entrants_.end()) return false;
  try {
    probe::require_right(registry_, *cpu, model);
    return true;
  } catch (const sdk::Error&) {
    return false;
  }
}

}  // namespace aprhost::engine
